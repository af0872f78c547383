# The contract's operations that ask the most of the schema.
schema_version: 1
name: hard_cases
family: test
operations:
  attention:
    description: Batched, or ragged when cu_q and cu_k are given.
    family: attention
    aliases: [attention_with_lse, window_attention]
    contract_keys: [gqa_swa]
    dims: {B: bound, Lq: bound, Lk: bound, Tq: bound, Tk: bound, Hq: fixed, Hkv: fixed, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16]}
      causal: {type: bool, default: false}
      window: {type: int, default: 0, min: 0}
      scale: {type: float, optional: true, at: run, description: Defaults to 1 / sqrt(D).}
    tensors:
      q:
        dtype: dtype
        forms: [{shape: [B, Lq, Hq, D], when: "!has(cu_q)"}, {shape: [Tq, Hq, D], when: has(cu_q)}]
      k:
        dtype: dtype
        forms: [{shape: [B, Lk, Hkv, D], when: "!has(cu_q)"}, {shape: [Tk, Hkv, D], when: has(cu_q)}]
      v:
        dtype: dtype
        forms: [{shape: [B, Lk, Hkv, D], when: "!has(cu_q)"}, {shape: [Tk, Hkv, D], when: has(cu_q)}]
      cu_q: {dtype: i32, shape: [B + 1], optional: true, fill: offsets, limit: Tq}
      cu_k: {dtype: i32, shape: [B + 1], optional: true, fill: offsets, limit: Tk}
      o:
        dtype: dtype
        forms: [{shape: [B, Lq, Hq, D], when: "!has(cu_q)"}, {shape: [Tq, Hq, D], when: has(cu_q)}]
        access: out
        compare: rows
      lse:
        dtype: f32
        forms: [{shape: [B, Hq, Lq], when: "!has(cu_q)"}, {shape: [Tq, Hq], when: has(cu_q)}]
        access: out
        optional: true
        strides: any
    rules:
      - {check: Hq % Hkv == 0, message: query heads must be a multiple of KV heads}
      - {check: has(cu_q) == has(cu_k), message: cu_q and cu_k go together}

  rms_norm:
    description: Adds the residual, then normalises. May run in place.
    dims: {T: free, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      weight_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      eps: {type: float, default: 1e-6, min: 0}
    tensors:
      x: {dtype: dtype, shape: [T, D]}
      weight: {dtype: weight_dtype, shape: [D]}
      residual: {dtype: dtype, shape: [T, D], optional: true}
      y: {dtype: dtype, shape: [T, D], access: out, may_alias: [x]}
      residual_out: {dtype: dtype, shape: [T, D], access: out, optional: true, may_alias: [residual]}
    rules:
      - {check: has(residual) || !has(residual_out), message: residual_out needs a residual}

  glu_backward:
    description: Its operands are often the two halves of one tensor.
    dims: {T: free, D: free}
    tensors:
      a: {dtype: f32, shape: [T, D]}
      da: {dtype: f32, shape: [T, D], access: out, strides: any}
      db: {dtype: f32, shape: [T, D], access: out, strides: any}

  act_quant:
    description: Static with static_scale; otherwise it writes scale.
    dims: {T: free, D: fixed}
    attributes:
      code_dtype: {type: dtype, values: [i8, e4m3, e5m2]}
      granularity: {type: choice, values: [tensor, token, group], default: token}
      group_size: {type: int, default: 128, min: 1}
      asymmetric: {type: bool, default: false}
    tensors:
      x: {dtype: [f16, bf16, f32], shape: [T, D]}
      codes: {dtype: code_dtype, shape: [T, D], access: out, compare: bits}
      static_scale: {dtype: f32, shape: [1], optional: true, fill: positive}
      scale:
        dtype: f32
        access: out
        optional: true
        forms:
          - {shape: [1], when: granularity == 'tensor'}
          - {shape: [T], when: granularity == 'token'}
          - {shape: [T, D / group_size], when: granularity == 'group'}
    rules:
      - {check: has(scale) != has(static_scale), message: give either scale or static_scale}
      - {check: granularity != 'group' || D % group_size == 0, message: group_size must divide D}
      - {check: "!asymmetric || code_dtype == 'i8'", message: only int8 has a zero point}

  int8_gemm:
    description: One scale for each row, or one for all.
    dims: {M: bound, K: fixed}
    tensors:
      x_scale: {dtype: f32, forms: [{shape: [M]}, {shape: [1]}]}
      xq: {dtype: i8, shape: [M, K], strides: dense}

  sample_categorical:
    description: Each parameter is a number or a tensor with one value a row.
    dims: {R: bound, V: fixed}
    attributes:
      temperature: {type: float, default: 1, min: 0, tensor: {dtype: f32, shape: [R]}}
      top_k: {type: int, default: 0, min: 0, tensor: {dtype: i32, shape: [R]}}
      top_p: {type: float, default: 1, min: 0, max: 1, tensor: {dtype: f32, shape: [R]}}
      seed: {type: int, min: 0, max: 4294967295, tensor: {dtype: u32, shape: []}}
    tensors:
      logits: {dtype: [f16, bf16, f32], shape: [R, V]}
      bitmask: {dtype: i32, shape: [R, ceil_div(V, 32)], optional: true, fill: bytes}
      token: {dtype: i32, shape: [R], access: out}

  moe_align:
    description: Sorts assignments by expert, in whole blocks.
    dims: {T: bound, k: fixed, E: fixed}
    attributes:
      block: {type: int, default: 32, min: 1}
    tensors:
      sorted: {dtype: i32, shape: ["ceil_div(T * k + E * (block - 1), block) * block"], access: out}
      block_expert: {dtype: i32, shape: ["ceil_div(T * k + E * (block - 1), block)"], access: out}
      offsets: {dtype: i32, shape: [E + 1], access: out}
      inverse: {dtype: i32, shape: [T * k], access: out}
      ids: {dtype: i32, shape: [T, k], fill: index, limit: E}

  kv_cache_scatter:
    description: The cache holds the keys' dtype, fp8, or packed rows of a weight format.
    dims: {T: free, P: free, page: fixed, H: fixed, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16]}
      kv_format: {type: format, values: [auto, fp8], default: auto}
    tensors:
      k: {dtype: dtype, shape: [T, H, D]}
      slot_mapping: {dtype: i64, shape: [T], fill: index, limit: P * page}
      k_scale: {dtype: f32, forms: [{shape: [1]}, {shape: [H]}], optional: true}
      k_cache:
        access: inout
        forms:
          - {dtype: dtype, shape: [P, page, H, D], when: kv_format == 'auto'}
          - {dtype: e4m3, shape: [P, page, H, D], when: kv_format == 'fp8'}
          - dtype: u8
            shape: [P, page, H, D / kv_format.block_length * kv_format.block_bytes]
            when: kv_format != 'auto' && kv_format != 'fp8'
    rules:
      - {check: has(k_scale) == (kv_format == 'fp8'), message: k_scale goes with fp8}
      - {check: D % kv_format.block_length == 0, message: the format's block must divide D}

  moe_grouped_qswiglu:
    description: Quantized experts, with the gate rows first.
    dims: {C: bound, E: fixed, I: fixed, K: fixed}
    attributes:
      format: {type: format}
      block: {type: int, default: 32, min: 1}
    weights:
      w: {format: format, shape: [E, 2 * I, K]}
    tensors:
      xs: {dtype: bf16, shape: [C, K]}
      block_expert: {dtype: i32, shape: [C / block]}
      y: {dtype: bf16, shape: [C, I], access: out}
    rules:
      - {check: C % block == 0, message: rows come in whole blocks}

  qgemm_qkv:
    description: Up to three matrices that share an input, each in its own format.
    dims: {M: bound, K: fixed, Nq: fixed, Nk: fixed, Nv: fixed}
    attributes:
      format: {type: format}
      k_format: {type: format}
      v_format: {type: format, optional: true}
    weights:
      wq: {format: format, shape: [Nq, K]}
      wk: {format: k_format, shape: [Nk, K]}
      wv: {format: v_format, shape: [Nv, K], optional: true}
    tensors:
      x: {dtype: f16, shape: [M, K]}
      y:
        dtype: f16
        access: out
        forms: [{shape: [M, Nq + Nk + Nv], when: has(wv)}, {shape: [M, Nq + Nk], when: "!has(wv)"}]
