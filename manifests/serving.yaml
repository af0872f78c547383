schema_version: 1
name: serving
version: 0.2.0
description: The paged KV cache, attention over it, and embedding tables.
family: serving
library: libqc_serving.so
abi: 1
operations:
  kv_cache_scatter:
    description: Encodes keys and values, and writes them to their slots. A negative slot writes nothing.
    dims: {T: free, P: free, page: fixed, Hkv: fixed, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      kv_format: {type: choice, values: [auto, fp8, q8_0, q4_0, fp8_e4m3], default: auto}
    tensors:
      k: {dtype: dtype, shape: [T, Hkv, D]}
      v: {dtype: dtype, shape: [T, Hkv, D]}
      slot_mapping: {dtype: i64, shape: [T], fill: distinct, limit: P * page}
      k_cache:
        access: inout
        fill: finite
        compare: bits
        forms:
          - {dtype: dtype, shape: [P, page, Hkv, D], when: kv_format == 'auto'}
          - {dtype: [e4m3, u8], shape: [P, page, Hkv, D], when: kv_format == 'fp8'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 34], when: kv_format == 'q8_0' || kv_format == 'fp8_e4m3'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 18], when: kv_format == 'q4_0'}
      v_cache:
        access: inout
        fill: finite
        compare: bits
        forms:
          - {dtype: dtype, shape: [P, page, Hkv, D], when: kv_format == 'auto'}
          - {dtype: [e4m3, u8], shape: [P, page, Hkv, D], when: kv_format == 'fp8'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 34], when: kv_format == 'q8_0' || kv_format == 'fp8_e4m3'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 18], when: kv_format == 'q4_0'}
      k_scale: {dtype: f32, forms: [{shape: [Hkv]}, {shape: [1]}], optional: true, fill: positive}
      v_scale: {dtype: f32, forms: [{shape: [Hkv]}, {shape: [1]}], optional: true, fill: positive}
    rules:
      - check: has(k_scale) == (kv_format == 'fp8') && has(v_scale) == has(k_scale)
        message: k_scale and v_scale go with the kv_format fp8, and with no other
      - check: kv_format == 'auto' || kv_format == 'fp8' || D % 32 == 0
        message: a packed kv_format needs heads of whole blocks of 32

  kv_cache_gather:
    description: Decodes whole sequences from their pages. A negative page reads as zeros.
    dims: {T: free, B: free, max_pages: free, P: free, page: fixed, Hkv: fixed, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      kv_format: {type: choice, values: [auto, fp8, q8_0, q4_0, fp8_e4m3], default: auto}
    tensors:
      k_cache:
        fill: finite
        forms:
          - {dtype: dtype, shape: [P, page, Hkv, D], when: kv_format == 'auto'}
          - {dtype: [e4m3, u8], shape: [P, page, Hkv, D], when: kv_format == 'fp8'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 34], when: kv_format == 'q8_0' || kv_format == 'fp8_e4m3'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 18], when: kv_format == 'q4_0'}
      v_cache:
        fill: finite
        forms:
          - {dtype: dtype, shape: [P, page, Hkv, D], when: kv_format == 'auto'}
          - {dtype: [e4m3, u8], shape: [P, page, Hkv, D], when: kv_format == 'fp8'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 34], when: kv_format == 'q8_0' || kv_format == 'fp8_e4m3'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 18], when: kv_format == 'q4_0'}
      k_scale: {dtype: f32, forms: [{shape: [Hkv]}, {shape: [1]}], optional: true, fill: positive}
      v_scale: {dtype: f32, forms: [{shape: [Hkv]}, {shape: [1]}], optional: true, fill: positive}
      block_table: {dtype: i32, shape: [B, max_pages], fill: index, limit: P}
      cu_seqlens: {dtype: i32, shape: [B + 1], fill: offsets, limit: T}
      k: {dtype: dtype, shape: [T, Hkv, D], access: out, compare: bits}
      v: {dtype: dtype, shape: [T, Hkv, D], access: out, compare: bits}
    rules:
      - check: has(k_scale) == (kv_format == 'fp8') && has(v_scale) == has(k_scale)
        message: k_scale and v_scale go with the kv_format fp8, and with no other
      - check: kv_format == 'auto' || kv_format == 'fp8' || D % 32 == 0
        message: a packed kv_format needs heads of whole blocks of 32
      - {check: page > 0, message: a page cannot be empty}

  kv_cache_copy_blocks:
    description: >-
      Copies pages of any format. Every read sees the contents from before the call. A pair with a negative page is
      skipped.
    dims: {n: bound, P: free, page: fixed, Hkv: fixed, W: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32, e4m3, u8]}
    tensors:
      pairs: {dtype: i64, shape: [n, 2], fill: distinct, limit: P, description: A source and a destination.}
      k_cache: {dtype: dtype, shape: [P, page, Hkv, W], access: inout, compare: bits}
      v_cache: {dtype: dtype, shape: [P, page, Hkv, W], access: inout, optional: true, compare: bits}

  rope_kv_insert:
    description: >-
      rope on k, or qk_norm_rope when it has a norm weight, and then kv_cache_scatter. q is turned in place likewise,
      whatever its slot.
    dims: {T: free, Hq: free, R: fixed, max_pos: free, P: free, page: fixed, Hkv: fixed, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      cache_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype, description: Another only if the dtype is f32.}
      kv_format: {type: choice, values: [auto, fp8, q8_0, q4_0, fp8_e4m3], default: auto}
      interleaved: {type: bool, default: false, description: "Pairs are neighbours (GPT-J), not R / 2 apart (NeoX)."}
      rotary_offset: {type: int, default: 0, min: 0, description: The first of the R values that turn.}
      eps: {type: float, default: 1e-6, min: 0}
      weight_offset: {type: float, default: 0, description: Added to the weight; 1 for Gemma.}
    tensors:
      k: {dtype: dtype, shape: [T, Hkv, D]}
      v: {dtype: dtype, shape: [T, Hkv, D]}
      q: {dtype: dtype, shape: [T, Hq, D], access: inout, optional: true}
      q_out: {dtype: dtype, shape: [T, Hq, D], access: out, optional: true, description: "Gets the turned q, which then stays."}
      k_norm_weight: {dtype: dtype, shape: [D], optional: true}
      q_norm_weight: {dtype: dtype, shape: [D], optional: true}
      positions: {dtype: i64, shape: [T], optional: true, fill: index, limit: max_pos, description: By default 0 to T - 1.}
      cos_sin: {dtype: [f32, f16, bf16], shape: [max_pos, R], description: "Cosines, then as many sines."}
      slot_mapping: {dtype: i64, shape: [T], fill: distinct, limit: P * page}
      v_slot_mapping: {dtype: i64, shape: [T], optional: true, fill: distinct, limit: P * page, description: If the values go elsewhere.}
      k_cache:
        access: inout
        fill: finite
        compare: codes
        forms:
          - {dtype: cache_dtype, shape: [P, page, Hkv, D], when: kv_format == 'auto'}
          - {dtype: [e4m3, u8], shape: [P, page, Hkv, D], when: kv_format == 'fp8'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 34], when: kv_format == 'q8_0' || kv_format == 'fp8_e4m3'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 18], when: kv_format == 'q4_0'}
      v_cache:
        access: inout
        fill: finite
        compare: codes
        forms:
          - {dtype: cache_dtype, shape: [P, page, Hkv, D], when: kv_format == 'auto'}
          - {dtype: [e4m3, u8], shape: [P, page, Hkv, D], when: kv_format == 'fp8'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 34], when: kv_format == 'q8_0' || kv_format == 'fp8_e4m3'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 18], when: kv_format == 'q4_0'}
      k_scale: {dtype: f32, forms: [{shape: [Hkv]}, {shape: [1]}], optional: true, fill: positive}
      v_scale: {dtype: f32, forms: [{shape: [Hkv]}, {shape: [1]}], optional: true, fill: positive}
    rules:
      - check: has(k_scale) == (kv_format == 'fp8') && has(v_scale) == has(k_scale)
        message: k_scale and v_scale go with the kv_format fp8, and with no other
      - check: kv_format == 'auto' || kv_format == 'fp8' || D % 32 == 0
        message: a packed kv_format needs heads of whole blocks of 32
      - check: R % 2 == 0 && rotary_offset + R <= D
        message: the values that turn must be whole pairs within the head
      - {check: D <= 2048, message: a head has at most 2048 values}
      - {check: has(q) || !has(q_norm_weight) && !has(q_out), message: q_norm_weight and q_out need q}
      - {check: has(positions) || max_pos >= T, message: without positions cos_sin needs a row for each token}
      - {check: cache_dtype == dtype || dtype == 'f32', message: only f32 can go to a cache of another dtype}

  paged_attention_advanced:
    description: >-
      Causal attention over a paged cache that holds the new tokens already. Each sequence has one query, unless cu_q
      is given. Pages that are negative, or 0 in page_mask, are hidden.
    aliases: [prefix_append_attention]
    dims: {T: free, B: bound, max_pages: free, Hq: fixed, P: free, page: fixed, Hkv: fixed, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16]}
      kv_format: {type: choice, values: [auto, fp8, q8_0, q4_0, fp8_e4m3], default: auto}
      scale: {type: float, optional: true, min: 0, max: 3.4e38, at: run, description: By default 1 / sqrt(D).}
      window: {type: int, default: 0, min: 0, description: "If not 0, hides keys that many positions back or more."}
      softcap: {type: float, default: 0, min: 0, max: 3.4e38, description: "If not 0, a score is softcap * tanh(s / softcap)."}
      variant: {type: choice, values: [auto, tile_sm80, tile_sm90], default: auto, description: Forces a GPU kernel for runs with cu_q.}
    tensors:
      q: {dtype: dtype, shape: [T, Hq, D]}
      k_cache:
        fill: finite
        forms:
          - {dtype: dtype, shape: [P, page, Hkv, D], when: kv_format == 'auto'}
          - {dtype: [e4m3, u8], shape: [P, page, Hkv, D], when: kv_format == 'fp8'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 34], when: kv_format == 'q8_0' || kv_format == 'fp8_e4m3'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 18], when: kv_format == 'q4_0'}
      v_cache:
        fill: finite
        forms:
          - {dtype: dtype, shape: [P, page, Hkv, D], when: kv_format == 'auto'}
          - {dtype: [e4m3, u8], shape: [P, page, Hkv, D], when: kv_format == 'fp8'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 34], when: kv_format == 'q8_0' || kv_format == 'fp8_e4m3'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 18], when: kv_format == 'q4_0'}
      k_scale: {dtype: f32, forms: [{shape: [Hkv]}, {shape: [1]}], optional: true, fill: positive}
      v_scale: {dtype: f32, forms: [{shape: [Hkv]}, {shape: [1]}], optional: true, fill: positive}
      block_table: {dtype: i32, shape: [B, max_pages], fill: index, limit: P}
      seq_lens: {dtype: i32, shape: [B], fill: index, limit: max_pages * page + 1}
      cu_q: {dtype: i32, shape: [B + 1], optional: true, fill: offsets, limit: T}
      page_mask: {dtype: [u8, bool], shape: [B, max_pages], optional: true, fill: index, limit: 4}
      alibi: {dtype: f32, shape: [Hq], optional: true, fill: positive, if_bad: spreads}
      sinks: {dtype: f32, shape: [Hq], optional: true, description: A score of each head's that has no value.}
      o: {dtype: dtype, shape: [T, Hq, D], access: out, compare: rows}
      lse: {dtype: f32, shape: [T, Hq], access: out, optional: true, strides: any, compare: rows}
    rules:
      - {check: Hkv > 0 && Hq % Hkv == 0, message: the query heads must be a multiple of the KV heads}
      - {check: D > 0, message: a head cannot be empty}
      - check: has(k_scale) == (kv_format == 'fp8') && has(v_scale) == has(k_scale)
        message: k_scale and v_scale go with the kv_format fp8, and with no other
      - check: kv_format == 'auto' || kv_format == 'fp8' || D % 32 == 0
        message: a packed kv_format needs heads of whole blocks of 32
      - {check: page > 0, message: a page cannot be empty}
      - {check: has(cu_q) || T == B, message: without cu_q each sequence has one query}

  decode_attention:
    description: >-
      attention for one query a sequence, over a cache whose used part a mask shows. The sequences' keys lie side by
      side, or are the rows of one cache that block_table lists. A negative row is hidden.
    dims: {B: bound, Lk: free, R: free, Hq: fixed, Hkv: fixed, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16]}
      q_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype, description: "The dtype, or f32 that is rounded to it."}
      o_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      scale: {type: float, optional: true, min: 0, max: 3.4e38, at: run, description: By default 1 / sqrt(D).}
      softcap: {type: float, default: 0, min: 0, max: 3.4e38, description: "If not 0, a score is softcap * tanh(s / softcap)."}
    tensors:
      q: {dtype: q_dtype, shape: [B, Hq, D]}
      k:
        dtype: dtype
        forms:
          - {shape: [B, Lk, Hkv, D], when: "!has(block_table)"}
          - {shape: [R, Hkv, D], when: has(block_table)}
      v:
        dtype: dtype
        forms:
          - {shape: [B, Lk, Hkv, D], when: "!has(block_table)"}
          - {shape: [R, Hkv, D], when: has(block_table)}
      block_table: {dtype: i32, shape: [B, Lk], optional: true, fill: index, limit: R}
      mask: {dtype: [f16, bf16], shape: [B, Lk], optional: true}
      mask_ranges: {dtype: i32, shape: [B, 3], optional: true, fill: index, limit: Lk + 1, if_bad: may_pass}
      sinks: {dtype: f32, shape: [Hq], optional: true, description: A score of each head's that has no value.}
      o: {dtype: o_dtype, shape: [B, Hq, D], access: out, compare: rows}
      lse: {dtype: f32, shape: [B, Hq], access: out, optional: true, strides: any, compare: rows}
    rules:
      - {check: Hkv > 0 && Hq % Hkv == 0, message: the query heads must be a multiple of the KV heads}
      - {check: D > 0, message: a head cannot be empty}
      - {check: q_dtype == dtype || q_dtype == 'f32', message: q must have the dtype of k or f32}

  rope_paged_attention:
    description: >-
      rope_kv_insert and then paged_attention_advanced, with the same bits, but q stays as it is. Hopper decodes short
      contexts in a 16-bit cache in one launch.
    dims: {T: bound, B: bound, max_pages: free, Hq: fixed, R: fixed, max_pos: free, P: free, page: fixed, Hkv: fixed, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16]}
      kv_format: {type: choice, values: [auto, fp8, q8_0, q4_0, fp8_e4m3], default: auto}
      interleaved: {type: bool, default: false, description: "Pairs are neighbours (GPT-J), not R / 2 apart (NeoX)."}
      rotary_offset: {type: int, default: 0, min: 0, description: The first of the R values that turn.}
      eps: {type: float, default: 1e-6, min: 0}
      weight_offset: {type: float, default: 0, description: Added to the weight; 1 for Gemma.}
      read_early:
        type: bool
        default: false
        description: >-
          A promise that no kernel that may still be running writes any input but q, k and v. A GPU then reads the others,
          and the cache, before the previous kernel has ended.
      scale: {type: float, optional: true, min: 0, max: 3.4e38, at: run, description: By default 1 / sqrt(D).}
      softcap: {type: float, default: 0, min: 0, max: 3.4e38, description: "If not 0, a score is softcap * tanh(s / softcap)."}
      window: {type: int, default: 0, min: 0, description: "If not 0, hides keys that many positions back or more."}
    tensors:
      q: {dtype: dtype, shape: [T, Hq, D]}
      k: {dtype: dtype, shape: [T, Hkv, D]}
      v: {dtype: dtype, shape: [T, Hkv, D]}
      k_norm_weight: {dtype: dtype, shape: [D], optional: true}
      q_norm_weight: {dtype: dtype, shape: [D], optional: true}
      positions: {dtype: i64, shape: [T], optional: true, fill: index, limit: max_pos, description: By default 0 to T - 1.}
      cos_sin: {dtype: [f32, f16, bf16], shape: [max_pos, R], description: "Cosines, then as many sines."}
      slot_mapping: {dtype: i64, shape: [T], fill: distinct, limit: P * page, if_bad: drops}
      v_slot_mapping: {dtype: i64, shape: [T], optional: true, fill: distinct, limit: P * page, if_bad: drops, description: If the values go elsewhere.}
      k_cache:
        access: inout
        fill: finite
        compare: codes
        forms:
          - {dtype: dtype, shape: [P, page, Hkv, D], when: kv_format == 'auto'}
          - {dtype: [e4m3, u8], shape: [P, page, Hkv, D], when: kv_format == 'fp8'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 34], when: kv_format == 'q8_0' || kv_format == 'fp8_e4m3'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 18], when: kv_format == 'q4_0'}
      v_cache:
        access: inout
        fill: finite
        compare: codes
        forms:
          - {dtype: dtype, shape: [P, page, Hkv, D], when: kv_format == 'auto'}
          - {dtype: [e4m3, u8], shape: [P, page, Hkv, D], when: kv_format == 'fp8'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 34], when: kv_format == 'q8_0' || kv_format == 'fp8_e4m3'}
          - {dtype: u8, shape: [P, page, Hkv, D / 32 * 18], when: kv_format == 'q4_0'}
      k_scale: {dtype: f32, forms: [{shape: [Hkv]}, {shape: [1]}], optional: true, fill: positive}
      v_scale: {dtype: f32, forms: [{shape: [Hkv]}, {shape: [1]}], optional: true, fill: positive}
      block_table: {dtype: i32, shape: [B, max_pages], fill: index, limit: P}
      seq_lens: {dtype: i32, shape: [B], fill: index, limit: max_pages * page + 1}
      cu_q: {dtype: i32, shape: [B + 1], optional: true, fill: offsets, limit: T}
      page_mask: {dtype: [u8, bool], shape: [B, max_pages], optional: true, fill: index, limit: 4}
      alibi: {dtype: f32, shape: [Hq], optional: true, fill: positive, if_bad: spreads}
      sinks: {dtype: f32, shape: [Hq], optional: true, description: A score of each head's that has no value.}
      o: {dtype: dtype, shape: [T, Hq, D], access: out, compare: rows}
      lse: {dtype: f32, shape: [T, Hq], access: out, optional: true, strides: any, compare: rows}
    rules:
      - {check: Hkv > 0 && Hq % Hkv == 0, message: the query heads must be a multiple of the KV heads}
      - {check: D > 0, message: a head cannot be empty}
      - check: has(k_scale) == (kv_format == 'fp8') && has(v_scale) == has(k_scale)
        message: k_scale and v_scale go with the kv_format fp8, and with no other
      - check: kv_format == 'auto' || kv_format == 'fp8' || D % 32 == 0
        message: a packed kv_format needs heads of whole blocks of 32
      - {check: page > 0, message: a page cannot be empty}
      - {check: has(cu_q) || T == B, message: without cu_q each sequence has one query}
      - check: R % 2 == 0 && rotary_offset + R <= D
        message: the values that turn must be whole pairs within the head
      - {check: has(positions) || max_pos >= T, message: without positions cos_sin needs a row for each token}

  rope_decode_attention:
    description: >-
      rope_kv_insert and then decode_attention, with the same bits, but q stays as it is. Sequence b has the first Lk rows
      of page first_page + b, or the pages of one row that block_table lists.
    dims: {B: bound, Lk: free, Hq: fixed, R: fixed, max_pos: free, P: free, page: fixed, Hkv: fixed, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      cache_dtype: {type: dtype, values: [f16, bf16], default: dtype, description: Another only if the dtype is f32.}
      first_page: {type: int, default: 0, min: 0, at: run}
      interleaved: {type: bool, default: false, description: "Pairs are neighbours (GPT-J), not R / 2 apart (NeoX)."}
      rotary_offset: {type: int, default: 0, min: 0, description: The first of the R values that turn.}
      eps: {type: float, default: 1e-6, min: 0}
      weight_offset: {type: float, default: 0, description: Added to the weight; 1 for Gemma.}
      read_early:
        type: bool
        default: false
        description: >-
          A promise that no kernel that may still be running writes any input but q, k and v. A GPU then reads the others,
          and the cache, before the previous kernel has ended.
      scale: {type: float, optional: true, min: 0, max: 3.4e38, at: run, description: By default 1 / sqrt(D).}
      softcap: {type: float, default: 0, min: 0, max: 3.4e38, description: "If not 0, a score is softcap * tanh(s / softcap)."}
    tensors:
      q: {dtype: dtype, shape: [B, Hq, D]}
      k: {dtype: dtype, shape: [B, Hkv, D]}
      v: {dtype: dtype, shape: [B, Hkv, D]}
      k_norm_weight: {dtype: dtype, shape: [D], optional: true}
      q_norm_weight: {dtype: dtype, shape: [D], optional: true}
      positions: {dtype: i64, shape: [B], optional: true, fill: index, limit: max_pos, description: By default 0 to B - 1.}
      cos_sin: {dtype: [f32, f16, bf16], shape: [max_pos, R], description: "Cosines, then as many sines."}
      slot_mapping: {dtype: i64, shape: [B], fill: distinct, limit: P * page, if_bad: drops}
      v_slot_mapping: {dtype: i64, shape: [B], optional: true, fill: distinct, limit: P * page, if_bad: drops, description: If the values go elsewhere.}
      k_cache: {dtype: cache_dtype, shape: [P, page, Hkv, D], access: inout, compare: codes}
      v_cache: {dtype: cache_dtype, shape: [P, page, Hkv, D], access: inout, compare: codes}
      block_table: {dtype: i32, shape: [B, Lk], optional: true, fill: index, limit: P}
      mask: {dtype: [f16, bf16], shape: [B, Lk]}
      mask_ranges: {dtype: i32, shape: [B, 3], optional: true, fill: index, limit: Lk + 1, if_bad: may_pass}
      sinks: {dtype: f32, shape: [Hq], optional: true, description: A score of each head's that has no value.}
      o: {dtype: dtype, shape: [B, Hq, D], access: out, compare: rows}
      lse: {dtype: f32, shape: [B, Hq], access: out, optional: true, strides: any, compare: rows}
    rules:
      - {check: Hkv > 0 && Hq % Hkv == 0, message: the query heads must be a multiple of the KV heads}
      - {check: D > 0, message: a head cannot be empty}
      - {check: cache_dtype == dtype || dtype == 'f32', message: only f32 can go to a cache of another dtype}
      - {check: "!has(block_table) || page == 1 && first_page == 0", message: block_table needs pages of one row and no first_page}
      - check: has(block_table) || first_page + B <= P && Lk <= page
        message: without block_table each sequence needs a page of at least Lk rows
      - check: R % 2 == 0 && rotary_offset + R <= D
        message: the values that turn must be whole pairs within the head
      - {check: has(positions) || max_pos >= B, message: without positions cos_sin needs a row for each token}

  turboquant_attention:
    description: paged_attention_advanced for one query a sequence, over the cache that turboquant writes.
    dims: {B: bound, max_pages: free, Hq: fixed, C: free, P: free, page: fixed, Hkv: fixed, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16]}
      key_bits: {type: int, min: 2, max: 8}
      value_bits: {type: int, min: 2, max: 8}
      signed: {type: bool, default: false, description: The uniform codes lie within -127 and 127.}
      format_version:
        description: 2 rotates the keys, except that it keeps 8-bit keys as fp8. 1 rotates the values, and divides in f16.
        type: int
        default: 2
        min: 1
        max: 2
      scale: {type: float, optional: true, min: 0, max: 3.4e38, at: run, description: By default 1 / sqrt(D).}
      window: {type: int, default: 0, min: 0, description: "If not 0, hides keys that many positions back or more."}
      softcap: {type: float, default: 0, min: 0, max: 3.4e38, description: "If not 0, a score is softcap * tanh(s / softcap)."}
    tensors:
      q: {dtype: dtype, shape: [B, Hq, D]}
      signs: {dtype: f32, shape: [D], description: Each is 1 or -1.}
      centroids: {dtype: f32, shape: [C], optional: true, description: "Ascending, one for each rotated code."}
      k_codes: {dtype: u8, shape: [P, page, Hkv, D * key_bits / 8], fill: finite}
      k_scale: {dtype: f16, shape: [P, page, Hkv, D / 32]}
      v_codes: {dtype: u8, shape: [P, page, Hkv, D * value_bits / 8], fill: finite}
      v_scale: {dtype: f16, shape: [P, page, Hkv, D / 32]}
      zero: {dtype: f16, shape: [P, page, Hkv, D / 32], description: Of the uniform side.}
      block_table: {dtype: i32, shape: [B, max_pages], fill: index, limit: P}
      seq_lens: {dtype: i32, shape: [B], fill: index, limit: max_pages * page + 1}
      page_mask: {dtype: [u8, bool], shape: [B, max_pages], optional: true, fill: index, limit: 4}
      alibi: {dtype: f32, shape: [Hq], optional: true, fill: positive, if_bad: spreads}
      sinks: {dtype: f32, shape: [Hq], optional: true, description: A score of each head's that has no value.}
      o: {dtype: dtype, shape: [B, Hq, D], access: out, compare: rows}
      lse: {dtype: f32, shape: [B, Hq], access: out, optional: true, strides: any, compare: rows}
    rules:
      - check: D == 64 || D == 128 || D == 256
        message: a head has 64, 128 or 256 values
      - {check: has(centroids) || (format_version == 2 && key_bits == 8), message: the rotated side needs centroids}
      - check: "!signed || (format_version == 2 && value_bits == 8) || (format_version == 1 && key_bits == 8)"
        message: signed needs 8 bits on the uniform side
      - {check: Hkv > 0 && Hq % Hkv == 0, message: the query heads must be a multiple of the KV heads}
      - {check: page > 0, message: a page cannot be empty}

  quantized_attention:
    description: attention whose keys and values are packed rows of a weight format.
    dims: {B: free, Lq: free, Lk: free, Tq: free, Tk: free, Hq: fixed, Hkv: fixed, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16]}
      kv_format: {type: choice, values: [q8_0, q4_0, fp8_e4m3]}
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
        dtype: u8
        fill: finite
        forms:
          - {shape: [B, Lk, Hkv, D / 32 * 34], when: "!has(cu_q) && kv_format != 'q4_0'"}
          - {shape: [B, Lk, Hkv, D / 32 * 18], when: "!has(cu_q) && kv_format == 'q4_0'"}
          - {shape: [Tk, Hkv, D / 32 * 34], when: "has(cu_q) && kv_format != 'q4_0'"}
          - {shape: [Tk, Hkv, D / 32 * 18], when: "has(cu_q) && kv_format == 'q4_0'"}
      v:
        dtype: u8
        fill: finite
        forms:
          - {shape: [B, Lk, Hkv, D / 32 * 34], when: "!has(cu_q) && kv_format != 'q4_0'"}
          - {shape: [B, Lk, Hkv, D / 32 * 18], when: "!has(cu_q) && kv_format == 'q4_0'"}
          - {shape: [Tk, Hkv, D / 32 * 34], when: "has(cu_q) && kv_format != 'q4_0'"}
          - {shape: [Tk, Hkv, D / 32 * 18], when: "has(cu_q) && kv_format == 'q4_0'"}
      cu_q: {dtype: i32, shape: [B + 1], optional: true, fill: offsets, limit: Tq}
      cu_k: {dtype: i32, shape: [B + 1], optional: true, fill: offsets, limit: Tk}
      alibi: {dtype: f32, shape: [Hq], optional: true, fill: positive, if_bad: spreads}
      sinks: {dtype: f32, shape: [Hq], optional: true, description: A score of each head's that has no value.}
      o:
        dtype: dtype
        access: out
        compare: rows
        forms:
          - {shape: [B, Lq, Hq, D], when: "!has(cu_q)"}
          - {shape: [Tq, Hq, D], when: has(cu_q)}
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
      - {check: D % 32 == 0, message: a packed kv_format needs heads of whole blocks of 32}

  mla_decode:
    description: >-
      Decoding over a cache of one latent row for each token. The key is the whole row and the value its first 512
      elements. With indices, only those positions are visible.
    dims: {B: bound, H: fixed, P: free, page: fixed, max_pages: free, topk: free}
    attributes:
      dtype: {type: dtype, values: [bf16], default: bf16}
      kv_format: {type: choice, values: [auto, fp8, fp8_ue8m0], default: auto}
      scale: {type: float, min: 0, max: 3.4e38, at: run}
      variant:
        type: choice
        values: [auto, tile_sm80, pipeline_sm90, tile_sm90]
        default: auto
        description: Forces a GPU kernel.
    tensors:
      q:
        dtype: dtype
        forms:
          - {shape: [B, H, 576], when: kv_format != 'fp8_ue8m0'}
          - {shape: [B, H, 512], when: kv_format == 'fp8_ue8m0'}
      cache:
        fill: finite
        forms:
          - {dtype: bf16, shape: [P, page, 576], when: kv_format == 'auto'}
          - {dtype: [e4m3, u8], shape: [P, page, 576], when: kv_format == 'fp8'}
          - {dtype: u8, shape: [P, page, 576], when: kv_format == 'fp8_ue8m0'}
      cache_scale: {dtype: f32, shape: [1], optional: true, fill: positive}
      cache_exponents: {dtype: u8, shape: [P, page, 8], optional: true, fill: index, limit: 128}
      block_table: {dtype: i32, shape: [B, max_pages], fill: index, limit: P}
      seq_lens: {dtype: i32, shape: [B], fill: index, limit: max_pages * page + 1}
      indices: {dtype: i32, shape: [B, topk], optional: true, fill: distinct, limit: max_pages * page, if_bad: may_pass}
      sinks: {dtype: f32, shape: [H], optional: true, description: A score of each head's that has no value.}
      o: {dtype: dtype, shape: [B, H, 512], access: out, compare: rows}
      lse: {dtype: f32, shape: [B, H], access: out, optional: true, strides: any, compare: rows}
    rules:
      - {check: has(cache_scale) == (kv_format == 'fp8'), message: cache_scale goes with the kv_format fp8}
      - check: has(cache_exponents) == (kv_format == 'fp8_ue8m0')
        message: cache_exponents goes with the kv_format fp8_ue8m0
      - {check: page > 0, message: a page cannot be empty}

  mla_kv_insert:
    description: >-
      Writes rows of mla_decode's cache: the latent, through rms_norm if it has a weight, and then k_pe through
      interleaved rope.
    dims: {T: free, P: free, page: fixed, max_pos: free}
    attributes:
      dtype: {type: dtype, values: [bf16], default: bf16}
      kv_format: {type: choice, values: [auto, fp8, fp8_ue8m0], default: auto}
      eps: {type: float, default: 1e-6, min: 0}
    tensors:
      latent:
        dtype: dtype
        forms:
          - {shape: [T, 512], when: kv_format != 'fp8_ue8m0'}
          - {shape: [T, 448], when: kv_format == 'fp8_ue8m0'}
      k_pe: {dtype: dtype, shape: [T, 64]}
      norm_weight:
        dtype: dtype
        optional: true
        forms:
          - {shape: [512], when: kv_format != 'fp8_ue8m0'}
          - {shape: [448], when: kv_format == 'fp8_ue8m0'}
      positions: {dtype: i64, shape: [T], fill: index, limit: max_pos}
      cos_sin: {dtype: [f32, f16, bf16], shape: [max_pos, 64], description: "Cosines, then as many sines."}
      slot_mapping: {dtype: i64, shape: [T], fill: distinct, limit: P * page}
      cache:
        access: inout
        compare: codes
        forms:
          - {dtype: bf16, shape: [P, page, 576], when: kv_format == 'auto'}
          - {dtype: [e4m3, u8], shape: [P, page, 576], when: kv_format == 'fp8'}
          - {dtype: u8, shape: [P, page, 576], when: kv_format == 'fp8_ue8m0'}
      cache_scale: {dtype: f32, shape: [1], optional: true, fill: positive}
      cache_exponents: {dtype: u8, shape: [P, page, 8], optional: true, access: inout}
    rules:
      - {check: has(cache_scale) == (kv_format == 'fp8'), message: cache_scale goes with the kv_format fp8}
      - check: has(cache_exponents) == (kv_format == 'fp8_ue8m0')
        message: cache_exponents goes with the kv_format fp8_ue8m0
      - {check: page > 0, message: a page cannot be empty}

  indexer_k_quant_cache:
    description: >-
      Writes fp8 act_quant of k to the lightning indexer's cache, where a page holds all its codes and then all its
      f32 scales.
    dims: {T: free, P: free, page: fixed, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      group_size: {type: int, default: 128, min: 1}
      amax_floor: {type: float, default: 1e-4, min: 0, max: 3.4e38}
      pow2_scale: {type: bool, default: true}
    tensors:
      k: {dtype: dtype, shape: [T, D]}
      slot_mapping: {dtype: i64, shape: [T], fill: distinct, limit: P * page}
      cache: {dtype: u8, shape: [P, page * (D + 4 * (D / group_size))], access: inout}
    rules:
      - {check: D > 0 && D % group_size == 0, message: group_size must divide D}
      - {check: page > 0, message: a page cannot be empty}

  indexer_k_gather:
    description: Copies whole sequences from the lightning indexer's cache. A negative page reads as zeros.
    dims: {T: free, B: free, max_pages: free, P: free, page: fixed, D: fixed}
    attributes:
      group_size: {type: int, default: 128, min: 1}
    tensors:
      cache: {dtype: u8, shape: [P, page * (D + 4 * (D / group_size))], fill: finite}
      block_table: {dtype: i32, shape: [B, max_pages], fill: index, limit: P}
      cu_seqlens: {dtype: i32, shape: [B + 1], fill: offsets, limit: T}
      codes: {dtype: [e4m3, u8], shape: [T, D], access: out}
      scale: {dtype: f32, shape: [T, D / group_size], access: out, compare: bits}
    rules:
      - {check: D > 0 && D % group_size == 0, message: group_size must divide D}
      - {check: page > 0, message: a page cannot be empty}

  embedding_lookup:
    description: >-
      out = scale * table[ids] + add, rounded once. An id outside the table is padding, and reads as zeros.
    dims: {T: free, V: free, D: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      scale: {type: float, default: 1, at: run}
    tensors:
      ids: {dtype: i32, shape: [T], fill: index, limit: V + 1, if_bad: may_pass}
      table: {dtype: dtype, shape: [V, D]}
      add: {dtype: dtype, shape: [T, D], optional: true}
      out: {dtype: dtype, shape: [T, D], access: out, may_alias: [add], compare: bits}

  embedding_backward:
    description: Row v of dtable is scale times the sum of dy over the tokens whose id is v, added in order.
    dims: {T: free, V: bound, D: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      scale: {type: float, default: 1, at: run}
    tensors:
      ids: {dtype: i32, shape: [T], fill: index, limit: V + 1, if_bad: may_pass}
      dy: {dtype: dtype, shape: [T, D]}
      dtable: {dtype: f32, shape: [V, D], access: out, compare: bits}
kernels:
  - {operation: kv_cache_scatter, devices: [cpu, cuda]}
  - {operation: kv_cache_gather, devices: [cpu, cuda]}
  - {operation: kv_cache_copy_blocks, devices: [cpu, cuda]}
  - {operation: rope_kv_insert, devices: [cpu, cuda]}
  - {operation: paged_attention_advanced, devices: [cpu, cuda]}
  - {operation: decode_attention, devices: [cpu, cuda]}
  - {operation: rope_paged_attention, devices: [cpu, cuda]}
  - {operation: rope_decode_attention, devices: [cpu, cuda]}
  - {operation: turboquant_attention, devices: [cpu, cuda]}
  - {operation: quantized_attention, devices: [cpu, cuda]}
  - {operation: mla_decode, devices: [cpu, cuda]}
  - {operation: mla_kv_insert, devices: [cpu, cuda]}
  - {operation: indexer_k_quant_cache, devices: [cpu, cuda]}
  - {operation: indexer_k_gather, devices: [cpu, cuda]}
  - {operation: embedding_lookup, devices: [cpu, cuda]}
  - {operation: embedding_backward, devices: [cpu, cuda]}
