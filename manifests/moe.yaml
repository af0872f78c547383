schema_version: 1
name: moe
version: 0.2.0
description: Routing tokens to experts, grouped products and the whole layer.
family: moe
library: libqc_moe.so
abi: 1
operations:
  moe_route_topk:
    description: >-
      Chooses each token's k experts by score + bias, best first, among the top_groups best groups. Their weights are
      the scores without the bias.
    aliases: [moe_route_grouped]
    dims: {T: free, E: fixed, k: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      scoring: {type: choice, values: [softmax, sigmoid, sqrt_softplus], default: softmax}
      shared: {type: int, default: 0, min: 0, max: 64, description: "Experts from E on, which every token takes after its k."}
      renormalize: {type: bool, default: true}
      scale: {type: float, default: 1}
      groups: {type: int, default: 1, min: 1}
      top_groups: {type: int, default: 1, min: 1}
      group_score: {type: choice, values: [top2, max], default: top2}
    tensors:
      logits: {dtype: dtype, shape: [T, E], if_bad: may_pass}
      bias: {dtype: f32, shape: [E], optional: true, if_bad: may_pass}
      shared_logit: {dtype: dtype, shape: [T, 1], optional: true, description: Its sigmoid is their weight. Otherwise that is 1.}
      ids: {dtype: i32, shape: [T, k + shared], access: out}
      weights: {dtype: f32, shape: [T, k + shared], access: out}
    rules:
      - {check: "E >= 1 && E <= 1024", message: there are 1 to 1024 experts}
      - {check: "E % groups == 0 && top_groups <= groups", message: groups must divide E and be at least top_groups}
      - check: "k >= 1 && k <= E / groups * top_groups"
        message: k must be from 1 to the count of experts in the best groups
      - {check: "shared > 0 || !has(shared_logit)", message: shared_logit needs shared experts}

  moe_align:
    description: >-
      Lists the assignments t * k + j by expert, and pads each expert's to whole blocks with T * k. An id of -1 is
      left out.
    dims: {T: free, k: fixed, E: fixed}
    attributes:
      block: {type: int, default: 32, min: 1, description: Rows of xs that share an expert.}
    tensors:
      ids: {dtype: i32, shape: [T, k], fill: index, limit: E}
      sorted: {dtype: i32, shape: ["ceil_div(T * k + E * (block - 1), block) * block"], access: out}
      block_expert: {dtype: i32, shape: ["ceil_div(T * k + E * (block - 1), block)"], access: out}
      padded_total: {dtype: i32, shape: [1], access: out, optional: true}
      offsets: {dtype: i32, shape: [E + 1], access: out, optional: true}
      inverse: {dtype: i32, shape: [T * k], access: out, optional: true}
    rules:
      - {check: "E >= 1 && E <= 1024", message: there are 1 to 1024 experts}

  moe_lora_align:
    description: Row l is moe_align of the tokens of adapter l, or all padding unless l is enabled and in lora_ids.
    dims: {T: free, k: fixed, E: fixed, L: free}
    attributes:
      block: {type: int, default: 32, min: 1, description: Rows of xs that share an expert.}
    tensors:
      ids: {dtype: i32, shape: [T, k], fill: index, limit: E}
      token_lora: {dtype: i32, shape: [T], fill: index, limit: L}
      lora_ids: {dtype: i32, shape: [L], fill: index, limit: L}
      enabled: {dtype: [u8, bool], shape: [L], fill: index, limit: 2}
      sorted: {dtype: i32, shape: [L, "ceil_div(T * k + E * (block - 1), block) * block"], access: out}
      block_expert: {dtype: i32, shape: [L, "ceil_div(T * k + E * (block - 1), block)"], access: out}
      padded_total: {dtype: i32, shape: [L], access: out}
    rules:
      - {check: "E >= 1 && E <= 1024", message: there are 1 to 1024 experts}

  moe_gather:
    description: Row r of xs is x[sorted[r] / k], or zeros for padding.
    dims: {T: free, C: free, K: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      xs_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      k: {type: int, min: 1}
    tensors:
      x: {dtype: dtype, shape: [T, K]}
      sorted: {dtype: i32, shape: [C], fill: index, limit: T * k + 1}
      xs: {dtype: xs_dtype, shape: [C, K], access: out, compare: bits}

  moe_unpermute_weighted_reduce:
    description: >-
      out[t] is the sum of weights[t, j] * y[inverse[t * k + j]] in the order of j, without those that are -1.
      Without inverse, that row of y is t * k + j. With ids, a choice whose id is negative is left out too, and each
      weight is multiplied by any expert_scale[id].
    dims: {T: free, k: fixed, C: free, N: free, E: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      out_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
    tensors:
      y: {dtype: dtype, shape: [C, N]}
      weights: {dtype: f32, shape: [T, k], optional: true, description: 1 unless given.}
      inverse: {dtype: i32, shape: [T * k], fill: index, limit: C, optional: true}
      ids: {dtype: i32, shape: [T, k], fill: index, limit: E, optional: true, if_bad: may_pass}
      expert_scale: {dtype: f32, shape: [E], optional: true, if_bad: may_pass}
      out: {dtype: out_dtype, shape: [T, N], access: out, compare: bits}
    rules:
      - {check: has(inverse) || C >= T * k, message: without inverse y needs T * k rows}
      - {check: has(ids) || !has(expert_scale), message: expert_scale needs ids}

  permute_cols:
    description: y[r, c] = x[r, perm[c]], bit for bit.
    dims: {R: free, K: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
    tensors:
      x: {dtype: dtype, shape: [R, K]}
      perm: {dtype: i32, shape: [K], fill: permutation}
      y: {dtype: dtype, shape: [R, K], access: out, compare: bits}

  grouped_gemm:
    description: Multiplies each block of rows by the transpose of its own dense expert.
    family: matmul
    dims: {C: free, E: free, N: fixed, K: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16]}
      block: {type: int, default: 32, min: 1, description: Rows of xs that share an expert.}
    tensors:
      xs: {dtype: dtype, shape: [C, K]}
      w: {dtype: dtype, shape: [E, N, K]}
      block_expert:
        dtype: i32
        shape: ["ceil_div(C, block)"]
        fill: index
        limit: E
        description: "The expert of each block. Where it is negative, the block of y is left as it is."
        if_bad: skips
      bias: {dtype: dtype, shape: [E, N], optional: true}
      y: {dtype: dtype, shape: [C, N], access: out, compare: rows}

  moe_grouped_gemm_swiglu:
    description: grouped_gemm, and then silu(gate) * up of the unrounded sums. The gate is the first half of N.
    dims: {C: free, E: free, N: fixed, K: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16]}
      block: {type: int, default: 32, min: 1, description: Rows of xs that share an expert.}
    tensors:
      xs: {dtype: dtype, shape: [C, K]}
      w: {dtype: dtype, shape: [E, N, K]}
      block_expert:
        dtype: i32
        shape: ["ceil_div(C, block)"]
        fill: index
        limit: E
        description: "The expert of each block. Where it is negative, the block of y is left as it is."
        if_bad: skips
      bias: {dtype: dtype, shape: [E, N], optional: true}
      y: {dtype: dtype, shape: [C, N / 2], access: out, compare: rows}
    rules:
      - {check: "N % 2 == 0", message: a gated unit needs an even N}

  moe_grouped_gemm_fp8:
    description: grouped_gemm for e4m3 experts with a scale for each row.
    dims: {C: free, E: free, N: fixed, K: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16]}
      block: {type: int, default: 32, min: 1, description: Rows of xs that share an expert.}
      mode:
        type: choice
        values: [none, swiglu, geglu, geglu_erf, geglu_quick, reglu, swiglu_oai, swiglu_clamp]
        default: none
        description: "A gated unit, whose gate is the first half of N."
      glu_alpha: {type: float, default: 1.702, description: The slope in swiglu_oai's sigmoid.}
      limit: {type: float, default: 7, min: 0, description: Where swiglu_oai and swiglu_clamp clamp.}
    tensors:
      xs: {dtype: dtype, shape: [C, K]}
      w: {dtype: [e4m3, u8], shape: [E, N, K], fill: finite}
      scale: {dtype: f32, shape: [E, N], fill: positive}
      block_expert:
        dtype: i32
        shape: ["ceil_div(C, block)"]
        fill: index
        limit: E
        description: "The expert of each block. Where it is negative, the block of y is left as it is."
        if_bad: skips
      bias: {dtype: dtype, shape: [E, N], optional: true}
      y:
        dtype: dtype
        access: out
        compare: rows
        forms: [{shape: [C, N], when: mode == 'none'}, {shape: [C, N / 2], when: mode != 'none'}]
    rules:
      - {check: "mode == 'none' || N % 2 == 0", message: a gated unit needs an even N}

  moe_grouped_gemm_wna16:
    description: >-
      grouped_gemm for experts whose weights are (code - zero) * scale. The low nibble comes first, along K in w and
      along N in zero, which is 8 or 128 unless given.
    dims: {C: free, E: free, N: fixed, K: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16]}
      block: {type: int, default: 32, min: 1, description: Rows of xs that share an expert.}
      bits: {type: int, min: 4, max: 8}
      group_size: {type: int, min: 8}
      mode:
        type: choice
        values: [none, swiglu, geglu, geglu_erf, geglu_quick, reglu, swiglu_oai, swiglu_clamp]
        default: none
        description: "A gated unit, whose gate is the first half of N."
      glu_alpha: {type: float, default: 1.702, description: The slope in swiglu_oai's sigmoid.}
      limit: {type: float, default: 7, min: 0, description: Where swiglu_oai and swiglu_clamp clamp.}
    tensors:
      xs: {dtype: dtype, shape: [C, K]}
      w: {dtype: u8, shape: [E, N, K * bits / 8], fill: finite}
      scale: {dtype: dtype, shape: [E, N, K / group_size], fill: small}
      zero: {dtype: u8, shape: [E, "ceil_div(N * bits, 8)", K / group_size], optional: true, fill: finite}
      block_expert:
        dtype: i32
        shape: ["ceil_div(C, block)"]
        fill: index
        limit: E
        description: "The expert of each block. Where it is negative, the block of y is left as it is."
        if_bad: skips
      bias: {dtype: dtype, shape: [E, N], optional: true}
      y:
        dtype: dtype
        access: out
        compare: rows
        forms: [{shape: [C, N], when: mode == 'none'}, {shape: [C, N / 2], when: mode != 'none'}]
    rules:
      - {check: "mode == 'none' || N % 2 == 0", message: a gated unit needs an even N}
      - {check: "bits == 4 || bits == 8", message: a code has 4 or 8 bits}
      - check: "group_size % 8 == 0 && K % group_size == 0"
        message: group_size must be a multiple of 8 that divides K

  moe_grouped_gemm_nvfp4:
    description: >-
      Multiplies each expert's rows of NVFP4 activations by its NVFP4 weights, and by alpha. A row is G groups of 16.
    dims: {C: free, E: free, N: fixed, G: fixed, S: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16]}
      mode:
        type: choice
        values: [none, swiglu, geglu, geglu_erf, geglu_quick, reglu, swiglu_oai, swiglu_clamp]
        default: none
        description: "A gated unit, whose gate is the first half of N."
      glu_alpha: {type: float, default: 1.702, description: The slope in swiglu_oai's sigmoid.}
      limit: {type: float, default: 7, min: 0, description: Where swiglu_oai and swiglu_clamp clamp.}
    tensors:
      xs: {dtype: u8, shape: [C, 8 * G], fill: bytes}
      xs_scale:
        dtype: [e4m3, u8]
        shape: [128 * S, "4 * ceil_div(G, 4)"]
        strides: dense
        fill: finite
        description: "Swizzled, in tiles of 128 rows by 4 groups."
      offsets: {dtype: i32, shape: [E + 1], fill: offsets, limit: C}
      sf_offset:
        dtype: i32
        shape: [E]
        fill: index
        limit: 1
        description: "The sum of the earlier experts' rows, each count rounded up to 128."
      w: {dtype: u8, shape: [E, N, 8 * G], fill: bytes}
      scale: {dtype: [e4m3, u8], shape: [E, N, G], fill: finite}
      alpha: {dtype: f32, shape: [E], fill: positive}
      bias: {dtype: dtype, shape: [E, N], optional: true}
      y:
        dtype: dtype
        access: out
        compare: rows
        forms: [{shape: [C, N], when: mode == 'none'}, {shape: [C, N / 2], when: mode != 'none'}]
    rules:
      - {check: "mode == 'none' || N % 2 == 0", message: a gated unit needs an even N}

  moe_experts_quant:
    description: Quantizes each expert's rows to NVFP4 for moe_grouped_gemm_nvfp4, after SwiGLU if asked.
    dims: {C: free, E: free, K: fixed, S: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      mode: {type: choice, values: [none, swiglu], default: none}
    tensors:
      xs: {dtype: dtype, forms: [{shape: [C, K], when: mode == 'none'}, {shape: [C, 2 * K], when: mode != 'none'}]}
      global_scale: {dtype: f32, shape: [E], fill: positive}
      xs_scale:
        dtype: [e4m3, u8]
        shape: [128 * S, "4 * ceil_div(K, 64)"]
        access: inout
        compare: codes
        strides: dense
        fill: finite
        description: "Swizzled, in tiles of 128 rows by 4 groups."
      offsets: {dtype: i32, shape: [E + 1], fill: offsets, limit: C}
      sf_offset:
        dtype: i32
        shape: [E]
        fill: index
        limit: 1
        description: "The sum of the earlier experts' rows, each count rounded up to 128."
      codes: {dtype: u8, shape: [C, K / 2], access: out, compare: codes}
    rules:
      - {check: "K % 16 == 0", message: K must be whole groups of 16}

  moe_layer:
    description: >-
      Routes x by its logits, or takes ids and weights; multiplies by the experts' gate-and-up and down matrices; and
      adds their weighted results.
    dims: {T: bound, k: fixed, E: fixed, I: fixed, K: fixed}
    attributes:
      format: {type: format}
      down_format: {type: format}
      dtype: {type: dtype, values: [f16, bf16, f32]}
      activations: {type: choice, values: [auto, bf16, int8], default: auto, description: bf16 rounds x and the values between the steps to that. int8 is as for qgemm.}
      router_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      scoring: {type: choice, values: [softmax, sigmoid, sqrt_softplus], default: softmax}
      shared: {type: int, default: 0, min: 0, max: 64, description: "Experts that every token takes, after the E in each stack."}
      renormalize: {type: bool, default: true}
      scale: {type: float, default: 1}
      groups: {type: int, default: 1, min: 1}
      top_groups: {type: int, default: 1, min: 1}
      group_score: {type: choice, values: [top2, max], default: top2}
      mode: {type: choice, values: [swiglu, geglu, geglu_erf, geglu_quick, reglu, swiglu_oai, swiglu_clamp], default: swiglu}
      alpha: {type: float, default: 1.702, description: The slope in swiglu_oai's sigmoid.}
      limit: {type: float, default: 7, min: 0, description: Where swiglu_oai and swiglu_clamp clamp.}
    weights:
      w_up: {format: format, shape: [E + shared, 2 * I, K], description: The gate's rows come first.}
      w_down: {format: down_format, shape: [E + shared, K, I]}
    tensors:
      x: {dtype: dtype, shape: [T, K]}
      logits: {dtype: router_dtype, shape: [T, E], optional: true, if_bad: may_pass}
      router_bias: {dtype: f32, shape: [E], optional: true, if_bad: may_pass}
      shared_logit: {dtype: router_dtype, shape: [T, 1], optional: true, description: Its sigmoid weights the shared experts.}
      ids: {dtype: i32, shape: [T, k], optional: true, fill: index, limit: E}
      weights: {dtype: f32, shape: [T, k], optional: true, fill: positive, if_bad: spreads}
      bias_up: {dtype: dtype, shape: [E + shared, 2 * I], optional: true}
      bias_down: {dtype: dtype, shape: [E + shared, K], optional: true}
      expert_scale: {dtype: f32, shape: [E + shared], optional: true, if_bad: may_pass, description: Multiplies an expert's result.}
      out: {dtype: dtype, shape: [T, K], access: out, may_alias: [x], compare: rows}
    rules:
      - {check: "E >= 1 && E + shared <= 1024", message: there are 1 to 1024 experts}
      - {check: "E % groups == 0 && top_groups <= groups", message: groups must divide E and be at least top_groups}
      - check: "k >= 1 && k <= E / groups * top_groups"
        message: k must be from 1 to the count of experts in the best groups
      - check: "has(logits) != has(ids) && has(weights) == has(ids)"
        message: give either logits, or ids and weights
      - {check: "has(logits) || !has(router_bias)", message: router_bias needs logits}
      - {check: "has(logits) || shared == 0", message: "shared needs logits; with ids, list those experts among the choices"}
      - {check: "shared > 0 || !has(shared_logit)", message: shared_logit needs shared experts}

  moe_experts:
    description: moe_layer for given ids and weights, with the gate and up as two stacks in one format.
    dims: {T: bound, k: fixed, E: fixed, I: fixed, K: fixed}
    attributes:
      format: {type: format}
      down_format: {type: format}
      dtype: {type: dtype, values: [f16, bf16, f32]}
      activations: {type: choice, values: [auto, bf16, int8], default: auto}
      mode: {type: choice, values: [swiglu, geglu, geglu_erf, geglu_quick, reglu, swiglu_oai, swiglu_clamp], default: swiglu}
      alpha: {type: float, default: 1.702, description: The slope in swiglu_oai's sigmoid.}
      limit: {type: float, default: 7, min: 0, description: Where swiglu_oai and swiglu_clamp clamp.}
    weights:
      w_gate: {format: format, shape: [E, I, K]}
      w_up: {format: format, shape: [E, I, K]}
      w_down: {format: down_format, shape: [E, K, I]}
    tensors:
      x: {dtype: dtype, shape: [T, K]}
      ids: {dtype: i32, shape: [T, k], fill: index, limit: E}
      weights: {dtype: f32, shape: [T, k], fill: positive, if_bad: spreads}
      bias_gate: {dtype: dtype, shape: [E, I], optional: true}
      bias_up: {dtype: dtype, shape: [E, I], optional: true}
      bias_down: {dtype: dtype, shape: [E, K], optional: true}
      expert_scale: {dtype: f32, shape: [E], optional: true, if_bad: may_pass, description: Multiplies an expert's result.}
      out: {dtype: dtype, shape: [T, K], access: out, may_alias: [x], compare: rows}
    rules:
      - {check: "E >= 1 && E <= 1024", message: there are 1 to 1024 experts}
      - {check: "k >= 1", message: a token has at least one choice}
      - {check: has(bias_gate) == has(bias_up), message: bias_gate and bias_up go together}

  moe_qgemm:
    description: Row t * k + j of y is the product of token t with the expert ids[t, j], or zeros if that id is negative.
    dims: {T: bound, k: fixed, E: fixed, N: fixed, K: fixed}
    attributes:
      format: {type: format}
      dtype: {type: dtype, values: [f16, bf16, f32]}
      activations: {type: choice, values: [auto, bf16, int8], default: auto}
      x_per_choice: {type: bool, default: false, description: "x has a row for each of a token's choices, as y has."}
    weights:
      w: {format: format, shape: [E, N, K]}
    tensors:
      x:
        dtype: dtype
        forms: [{shape: [T, K], when: "!x_per_choice"}, {shape: [T * k, K], when: x_per_choice}]
      ids: {dtype: i32, shape: [T, k], fill: index, limit: E}
      bias: {dtype: dtype, shape: [E, N], optional: true}
      y: {dtype: dtype, shape: [T * k, N], access: out, compare: rows}
    rules:
      - {check: "E >= 1 && E <= 1024", message: there are 1 to 1024 experts}
      - {check: "k >= 1", message: a token has at least one choice}
kernels:
  - {operation: moe_route_topk, devices: [cpu, cuda]}
  - {operation: moe_align, devices: [cpu, cuda]}
  - {operation: moe_lora_align, devices: [cpu, cuda]}
  - {operation: moe_gather, devices: [cpu, cuda]}
  - {operation: moe_unpermute_weighted_reduce, devices: [cpu, cuda]}
  - {operation: permute_cols, devices: [cpu, cuda]}
  - {operation: grouped_gemm, devices: [cpu, cuda]}
  - {operation: moe_grouped_gemm_swiglu, devices: [cpu, cuda]}
  - {operation: moe_grouped_gemm_fp8, devices: [cpu, cuda]}
  - {operation: moe_grouped_gemm_wna16, devices: [cpu, cuda]}
  - {operation: moe_grouped_gemm_nvfp4, devices: [cpu, cuda]}
  - {operation: moe_experts_quant, devices: [cpu, cuda]}
  - {operation: moe_layer, devices: [cpu, cuda]}
  - {operation: moe_experts, devices: [cpu, cuda]}
  - {operation: moe_qgemm, devices: [cpu, cuda]}
