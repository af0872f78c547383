schema_version: 1
name: attention
version: 0.2.0
description: Attention over dense or ragged batches, its gradients, and rotary embeddings.
family: attention
library: libqc_attention.so
abi: 1
operations:
  attention:
    description: >-
      o = softmax(scale * q * transpose(k) + alibi * distance + mask) * v over the visible keys. Queries align with
      the last keys. A query that sees none gets o = 0 and lse = -inf.
    aliases: [attention_with_lse, window_attention]
    contract_keys: [gqa_swa]
    dims: {B: free, Lq: free, Lk: free, Tq: free, Tk: free, Hq: fixed, Hkv: fixed, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16]}
      q_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype, description: "The dtype, or f32 that is rounded to it."}
      o_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      causal: {type: bool, default: false}
      scale: {type: float, optional: true, min: 0, max: 3.4e38, at: run, description: By default 1 / sqrt(D).}
      window: {type: int, default: 0, min: 0, description: "If not 0, hides keys that many positions back or more."}
      softcap: {type: float, default: 0, min: 0, max: 3.4e38, description: "If not 0, a score is softcap * tanh(s / softcap)."}
      value_length: {type: int, default: 0, min: 0, description: "If not 0, the length of a head of v and of o, in place of D."}
      variant: {type: choice, values: [auto, tile_sm80, tile_sm90], default: auto, description: Forces a GPU kernel.}
    tensors:
      q:
        dtype: q_dtype
        forms:
          - {shape: [B, Lq, Hq, D], when: "!has(cu_q)"}
          - {shape: [Tq, Hq, D], when: has(cu_q)}
      k:
        dtype: dtype
        forms:
          - {shape: [B, Lk, Hkv, D], when: "!has(cu_q)"}
          - {shape: [Tk, Hkv, D], when: has(cu_q)}
      v:
        dtype: dtype
        forms:
          - {shape: [B, Lk, Hkv, D], when: "!has(cu_q) && value_length == 0"}
          - {shape: [Tk, Hkv, D], when: has(cu_q) && value_length == 0}
          - {shape: [B, Lk, Hkv, value_length], when: "!has(cu_q) && value_length > 0"}
          - {shape: [Tk, Hkv, value_length], when: has(cu_q) && value_length > 0}
      cu_q: {dtype: i32, shape: [B + 1], optional: true, fill: offsets, limit: Tq}
      cu_k: {dtype: i32, shape: [B + 1], optional: true, fill: offsets, limit: Tk}
      alibi: {dtype: f32, shape: [Hq], optional: true, fill: positive, if_bad: spreads}
      sinks: {dtype: f32, shape: [Hq], optional: true, description: A score of each head's that has no value.}
      mask:
        dtype: [f16, bf16]
        optional: true
        forms:
          - {shape: [B, Lq, Lk]}
          - {shape: [B, Hq, Lq, Lk]}
      mask_ranges:
        description: >-
          For each query a begin and an end, outside which keys are hidden, and then 0 if its row of mask is to be
          left out.
        dtype: i32
        shape: [B, Lq, 3]
        optional: true
        fill: index
        limit: Lk + 1
        if_bad: may_pass
      o:
        dtype: o_dtype
        access: out
        compare: rows
        forms:
          - {shape: [B, Lq, Hq, D], when: "!has(cu_q) && value_length == 0"}
          - {shape: [Tq, Hq, D], when: has(cu_q) && value_length == 0}
          - {shape: [B, Lq, Hq, value_length], when: "!has(cu_q) && value_length > 0"}
          - {shape: [Tq, Hq, value_length], when: has(cu_q) && value_length > 0}
      lse:
        dtype: f32
        strides: any
        access: out
        optional: true
        compare: rows
        forms:
          - {shape: [B, Hq, Lq], when: "!has(cu_q)"}
          - {shape: [Tq, Hq], when: has(cu_q)}
    rules:
      - {check: Hkv > 0 && Hq % Hkv == 0, message: the query heads must be a multiple of the KV heads}
      - {check: D > 0, message: a head cannot be empty}
      - {check: has(cu_q) == has(cu_k), message: cu_q and cu_k go together}
      - {check: "!has(cu_q) || !has(mask) && !has(mask_ranges)", message: a ragged batch takes no mask}
      - {check: q_dtype == dtype || q_dtype == 'f32', message: q must have the dtype of k or f32}

  mask_ranges:
    description: >-
      For each query the least run of keys outside which its mask is -inf, as a begin and an end, and then 1 if the
      mask within it is not all 0. With these, attention passes over hidden keys and seldom reads the mask.
    dims: {B: free, Lq: free, Lk: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16]}
    tensors:
      mask: {dtype: dtype, shape: [B, Lq, Lk], if_bad: may_pass}
      ranges: {dtype: i32, shape: [B, Lq, 3], access: out, compare: bits}
    rules:
      - {check: Lk <= 16777216, message: a mask has at most 2^24 keys}

  attention_backward:
    description: The gradients of attention, from its o and lse. Sinks are part of lse, and are not given again.
    contract_keys: [gqa_backward]
    dims: {B: bound, Lq: bound, Lk: free, Tq: bound, Tk: free, Hq: fixed, Hkv: fixed, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16]}
      causal: {type: bool, default: false}
      scale: {type: float, optional: true, min: 0, max: 3.4e38, at: run, description: By default 1 / sqrt(D).}
      window: {type: int, default: 0, min: 0, description: "If not 0, hides keys that many positions back or more."}
      softcap: {type: float, default: 0, min: 0, max: 3.4e38, description: "If not 0, a score is softcap * tanh(s / softcap)."}
      variant: {type: choice, values: [auto, tile_sm80, tile_sm90], default: auto, description: Forces a GPU kernel.}
    tensors:
      q:
        dtype: dtype
        forms:
          - {shape: [B, Lq, Hq, D], when: "!has(cu_q)"}
          - {shape: [Tq, Hq, D], when: has(cu_q)}
      k:
        dtype: dtype
        forms:
          - {shape: [B, Lk, Hkv, D], when: "!has(cu_q)"}
          - {shape: [Tk, Hkv, D], when: has(cu_q)}
      v:
        dtype: dtype
        forms:
          - {shape: [B, Lk, Hkv, D], when: "!has(cu_q)"}
          - {shape: [Tk, Hkv, D], when: has(cu_q)}
      cu_q: {dtype: i32, shape: [B + 1], optional: true, fill: offsets, limit: Tq}
      cu_k: {dtype: i32, shape: [B + 1], optional: true, fill: offsets, limit: Tk}
      alibi: {dtype: f32, shape: [Hq], optional: true, fill: positive, if_bad: spreads}
      o:
        dtype: dtype
        forms:
          - {shape: [B, Lq, Hq, D], when: "!has(cu_q)"}
          - {shape: [Tq, Hq, D], when: has(cu_q)}
      lse:
        dtype: f32
        strides: any
        fill: positive
        forms:
          - {shape: [B, Hq, Lq], when: "!has(cu_q)"}
          - {shape: [Tq, Hq], when: has(cu_q)}
        if_bad: spreads
      do:
        dtype: dtype
        forms:
          - {shape: [B, Lq, Hq, D], when: "!has(cu_q)"}
          - {shape: [Tq, Hq, D], when: has(cu_q)}
      dq:
        dtype: dtype
        access: out
        compare: rows
        forms:
          - {shape: [B, Lq, Hq, D], when: "!has(cu_q)"}
          - {shape: [Tq, Hq, D], when: has(cu_q)}
      dk:
        dtype: dtype
        access: out
        compare: rows
        forms:
          - {shape: [B, Lk, Hkv, D], when: "!has(cu_q)"}
          - {shape: [Tk, Hkv, D], when: has(cu_q)}
      dv:
        dtype: dtype
        access: out
        compare: rows
        forms:
          - {shape: [B, Lk, Hkv, D], when: "!has(cu_q)"}
          - {shape: [Tk, Hkv, D], when: has(cu_q)}
    rules:
      - {check: Hkv > 0 && Hq % Hkv == 0, message: the query heads must be a multiple of the KV heads}
      - {check: D > 0, message: a head cannot be empty}
      - {check: has(cu_q) == has(cu_k), message: cu_q and cu_k go together}

  rope:
    description: Turns R values of each head in pairs, by the angles of its position, and copies the rest.
    aliases: [rotary_positioned]
    dims: {T: free, H: free, D: fixed, R: fixed, max_pos: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      interleaved: {type: bool, default: false, description: "Pairs are neighbours (GPT-J), not R / 2 apart (NeoX)."}
      rotary_offset: {type: int, default: 0, min: 0, description: The first of the R values that turn.}
    tensors:
      x: {dtype: dtype, shape: [T, H, D]}
      positions: {dtype: i64, shape: [T], fill: index, limit: max_pos}
      cos_sin: {dtype: [f32, f16, bf16], shape: [max_pos, R], description: "Cosines, then as many sines."}
      y: {dtype: dtype, shape: [T, H, D], access: out, may_alias: [x]}
    rules:
      - check: R % 2 == 0 && rotary_offset + R <= D
        message: the values that turn must be whole pairs within the head
      - {check: D <= 2048, message: a head has at most 2048 values}

  mrope:
    description: >-
      rope for tokens with a position in time, height and width. So many pairs turn by the height and by the width, and
      the others by the time.
    dims: {T: free, H: free, D: fixed, R: fixed, max_pos: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      height_pairs: {type: int, min: 0}
      width_pairs: {type: int, min: 0}
      axes:
        type: choice
        values: [sections, alternating]
        default: sections
        description: The pairs' axes run t, t, h, h, w, w (Qwen2-VL), or t, h, w, t, h, w while those last (Qwen3-VL).
      interleaved: {type: bool, default: false, description: "Pairs are neighbours (GPT-J), not R / 2 apart (NeoX)."}
      rotary_offset: {type: int, default: 0, min: 0, description: The first of the R values that turn.}
    tensors:
      x: {dtype: dtype, shape: [T, H, D]}
      positions: {dtype: i64, shape: [3, T], strides: any, fill: index, limit: max_pos}
      cos_sin: {dtype: [f32, f16, bf16], shape: [max_pos, R], description: "Cosines, then as many sines."}
      y: {dtype: dtype, shape: [T, H, D], access: out, may_alias: [x]}
    rules:
      - check: R % 2 == 0 && rotary_offset + R <= D
        message: the values that turn must be whole pairs within the head
      - {check: height_pairs + width_pairs <= R / 2, message: height and width take more pairs than there are}
      - {check: D <= 2048, message: a head has at most 2048 values}

  merge_attn_states:
    description: >-
      Joins the results of attention over two sets of keys. A side whose lse is infinite is empty. With out_scale, o
      is fp8(o / out_scale).
    dims: {T: free, H: free, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      prefix_tokens: {type: int, optional: true, min: 0, at: run, description: Side a is empty from this token on.}
    tensors:
      o_a: {dtype: dtype, shape: [T, H, D]}
      lse_a: {dtype: f32, shape: [T, H], strides: any}
      o_b: {dtype: dtype, shape: [T, H, D]}
      lse_b: {dtype: f32, shape: [T, H], strides: any}
      out_scale: {dtype: f32, shape: [1], optional: true, fill: positive}
      o:
        access: out
        may_alias: [o_a, o_b]
        compare: codes
        forms:
          - {dtype: dtype, shape: [T, H, D], when: "!has(out_scale)"}
          - {dtype: e4m3, shape: [T, H, D], when: has(out_scale)}
      lse: {dtype: f32, shape: [T, H], access: out, optional: true, strides: any, may_alias: [lse_a, lse_b]}

  attention_tau_gate:
    description: >-
      Multiplies each head of Q by tanh(lin[t, 0, h]) + tau[positions[t], h], and of V by the same with lin[t, 1, h].
    dims: {T: free, H: free, D: fixed, max_pos: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
    tensors:
      qkv: {dtype: dtype, shape: [T, 3, H, D], access: inout}
      lin: {dtype: dtype, shape: [T, 2, H]}
      tau: {dtype: dtype, shape: [max_pos, H]}
      positions: {dtype: i64, shape: [T], fill: index, limit: max_pos}

  vertical_slash_index:
    description: >-
      MInference's index: for each block of queries, the blocks of keys that cover its slashes and the vertical keys
      that lie outside them. Entries past a count are 0.
    dims: {B: free, H: free, R: free, nv: free, ns: free}
    attributes:
      block: {type: int, default: 64, min: 1}
      causal: {type: bool, default: true}
    tensors:
      q_lens: {dtype: i32, shape: [B], fill: index, limit: R * block + 1, if_bad: may_pass}
      kv_lens: {dtype: i32, shape: [B], fill: index, limit: 2 * R * block, if_bad: may_pass}
      vertical: {dtype: i32, shape: [B, H, nv], fill: ascending, limit: 2 * R * block, if_bad: may_pass}
      slash: {dtype: i32, shape: [B, H, ns], fill: descending, limit: 2 * R * block, if_bad: may_pass}
      block_count: {dtype: i32, shape: [B, H, R], access: out}
      block_offset: {dtype: i32, shape: [B, H, R, ns], access: out}
      column_count: {dtype: i32, shape: [B, H, R], access: out}
      column_index: {dtype: i32, shape: [B, H, R, nv], access: out}
kernels:
  - {operation: attention, devices: [cpu, cuda]}
  - {operation: mask_ranges, devices: [cpu, cuda]}
  - {operation: attention_backward, devices: [cpu, cuda]}
  - {operation: rope, devices: [cpu, cuda]}
  - {operation: mrope, devices: [cpu, cuda]}
  - {operation: merge_attn_states, devices: [cpu, cuda]}
  - {operation: attention_tau_gate, devices: [cpu, cuda]}
  - {operation: vertical_slash_index, devices: [cpu, cuda]}
