schema_version: 1
name: sampling
version: 0.2.0
description: Draws, masks and penalties, beam search and speculative decoding.
family: sampling
library: libqc_sampling.so
abi: 1
operations:
  argmax:
    description: Each row's best token. Ties go to the lower one, and a row that is all masked gives -1.
    dims: {R: free, V: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
    tensors:
      logits: {dtype: dtype, shape: [R, V], if_bad: may_pass}
      token: {dtype: i32, shape: [R], access: out}

  sample_categorical:
    description: >-
      Divides by the temperature, applies top_k, top_p, min_p and typical_p in that order, and draws from what is
      left. Temperature 0 is argmax.
    aliases: [top_k_sample]
    dims: {R: free, V: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      temperature: {type: float, default: 1, min: 0, tensor: {dtype: f32, shape: [R]}}
      top_k:
        type: int
        default: 0
        min: 0
        max: 2147483647
        tensor: {dtype: i32, shape: [R]}
        description: "0 is off."
      top_p: {type: float, default: 1, min: 0, max: 1, tensor: {dtype: f32, shape: [R]}}
      min_p: {type: float, default: 0, min: 0, max: 1, tensor: {dtype: f32, shape: [R]}}
      typical_p: {type: float, default: 1, min: 0, max: 1, tensor: {dtype: f32, shape: [R]}}
      seed: {type: int, default: 0, min: 0, max: 4294967295, tensor: {dtype: u32, shape: [R]}}
    tensors:
      logits: {dtype: dtype, shape: [R, V], if_bad: may_pass}
      offset:
        dtype: u32
        shape: [R]
        optional: true
        fill: bytes
        description: "Each row's random counter. By default the row's number, or 0 when there is a seed for each row."
      token: {dtype: i32, shape: [R], access: out}

  top_k_renorm:
    description: Keeps exactly the top_k largest probabilities, and rescales them to sum to 1.
    dims: {R: free, V: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      top_k:
        type: int
        default: 0
        min: 0
        max: 2147483647
        tensor: {dtype: i32, shape: [R]}
        description: "0 is off."
    tensors:
      probs: {dtype: dtype, shape: [R, V], fill: positive, if_bad: may_pass}
      out: {dtype: dtype, shape: [R, V], access: out, may_alias: [probs], compare: rows}

  top_p_renorm:
    description: >-
      Keeps the largest probabilities until their share reaches top_p, and those tied with the last, and rescales them
      to sum to 1.
    dims: {R: free, V: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      top_p: {type: float, default: 1, min: 0, max: 1, tensor: {dtype: f32, shape: [R]}}
    tensors:
      probs: {dtype: dtype, shape: [R, V], fill: positive, if_bad: may_pass}
      out: {dtype: dtype, shape: [R, V], access: out, may_alias: [probs], compare: rows}

  logits_penalties:
    description: >-
      Adds the bias; applies repetition to the tokens in the history, and presence and frequency to those after the
      prompt; and masks eos_id until min_length tokens follow the prompt.
    dims: {R: free, V: free, L: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      repetition: {type: float, default: 1, min: 1e-30, tensor: {dtype: f32, shape: [R]}}
      presence: {type: float, default: 0, tensor: {dtype: f32, shape: [R]}}
      frequency: {type: float, default: 0, tensor: {dtype: f32, shape: [R]}}
      eos_id: {type: int, default: -1, min: -1, max: 2147483647, tensor: {dtype: i32, shape: [R]}}
      min_length: {type: int, default: 0, min: 0, max: 2147483647, tensor: {dtype: i32, shape: [R]}}
    tensors:
      logits: {dtype: dtype, shape: [R, V]}
      history: {dtype: i32, shape: [R, L], optional: true, fill: index, limit: V}
      history_len: {dtype: i32, shape: [R], optional: true, fill: index, limit: L + 1}
      prompt_len: {dtype: i32, shape: [R], optional: true, fill: index, limit: L + 1}
      bias: {dtype: dtype, forms: [{shape: [R, V]}, {shape: [V]}], optional: true}
      parent:
        dtype: i32
        shape: [R]
        optional: true
        fill: index
        limit: R
        description: "The row whose history, history_len and prompt_len to read."
      out: {dtype: dtype, shape: [R, V], access: out, may_alias: [logits]}
    rules:
      - {check: "has(history) == has(history_len)", message: history and history_len go together}
      - {check: "has(history) || !has(prompt_len)", message: prompt_len needs a history}

  grammar_mask:
    description: Masks token v unless bit v % 32 of word v / 32 is set.
    dims: {R: free, V: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
    tensors:
      logits: {dtype: dtype, shape: [R, V]}
      bitmask: {dtype: i32, shape: [R, "ceil_div(V, 32)"], fill: bytes}
      out: {dtype: dtype, shape: [R, V], access: out, may_alias: [logits]}

  logits_bad_words:
    description: Masks a word's last token when the history ends with its earlier ones.
    dims: {R: free, V: free, L: free, W: free, n: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
    tensors:
      logits: {dtype: dtype, shape: [R, V]}
      words: {dtype: i32, shape: [R, W, n], fill: index, limit: V, if_bad: may_pass}
      word_len: {dtype: i32, shape: [R, W], fill: index, limit: n + 1}
      history: {dtype: i32, shape: [R, L], optional: true, fill: index, limit: V, if_bad: may_pass}
      history_len: {dtype: i32, shape: [R], optional: true, fill: index, limit: L + 1}
      out: {dtype: dtype, shape: [R, V], access: out, may_alias: [logits]}
    rules:
      - {check: "has(history) == has(history_len)", message: history and history_len go together}

  logits_no_repeat_ngram:
    description: Masks each token that would complete an n-gram that the history has already.
    dims: {R: free, V: free, L: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      n: {type: int, default: 0, min: 0, max: 2147483647, tensor: {dtype: i32, shape: [R]}, description: "0 is off."}
    tensors:
      logits: {dtype: dtype, shape: [R, V]}
      history: {dtype: i32, shape: [R, L], fill: index, limit: V, if_bad: may_pass}
      history_len: {dtype: i32, shape: [R], fill: index, limit: L + 1}
      out: {dtype: dtype, shape: [R, V], access: out, may_alias: [logits]}

  logits_dry:
    description: >-
      Takes multiplier * base^(m - allowed_length) from each token that would extend a repetition of m >=
      allowed_length tokens.
    dims: {R: free, V: free, L: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      multiplier: {type: float, tensor: {dtype: f32, shape: [R]}, description: "0 is off."}
      base: {type: float, default: 1.75, min: 0, tensor: {dtype: f32, shape: [R]}}
      allowed_length: {type: int, default: 2, min: 0, max: 2147483647, tensor: {dtype: i32, shape: [R]}}
      max_ngram: {type: int, default: 2147483647, min: 0, max: 2147483647, tensor: {dtype: i32, shape: [R]}}
      max_occurrences: {type: int, default: 2147483647, min: 0, max: 2147483647, tensor: {dtype: i32, shape: [R]}}
    tensors:
      logits: {dtype: dtype, shape: [R, V]}
      history: {dtype: i32, shape: [R, L], fill: index, limit: V, if_bad: may_pass}
      history_len: {dtype: i32, shape: [R], fill: index, limit: L + 1}
      breaker: {dtype: [u8, bool], shape: [V], optional: true, fill: index, limit: 2}
      out: {dtype: dtype, shape: [R, V], access: out, may_alias: [logits]}

  logits_truncate:
    description: Masks the tokens that a rule finds too unlikely or, under xtc, too likely.
    dims: {R: free, V: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      mode: {type: choice, values: [top_n_sigma, top_a, epsilon, eta, xtc]}
      value: {type: float, min: 0, tensor: {dtype: f32, shape: [R]}, description: "0 is off."}
    tensors:
      logits: {dtype: dtype, shape: [R, V], if_bad: may_pass}
      apply:
        dtype: [u8, bool]
        shape: [R]
        optional: true
        fill: index
        limit: 2
        description: The rows that xtc changes; by default all.
      out: {dtype: dtype, shape: [R, V], access: out, may_alias: [logits]}

  logits_quadratic:
    description: With d = logit - max, gives max - factor * (3 - curve) / 2 * d^2 + factor * (curve - 1) / 2 * d^3.
    dims: {R: free, V: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      factor: {type: float, tensor: {dtype: f32, shape: [R]}, description: "0 is off."}
      curve: {type: float, default: 1, tensor: {dtype: f32, shape: [R]}}
    tensors:
      logits: {dtype: dtype, shape: [R, V], if_bad: may_pass}
      out: {dtype: dtype, shape: [R, V], access: out, may_alias: [logits]}

  probs_skew:
    description: Raises the running sum of the probabilities, in the tokens' order, to the power exp(skew).
    dims: {R: free, V: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      skew: {type: float, tensor: {dtype: f32, shape: [R]}}
    tensors:
      probs: {dtype: dtype, shape: [R, V], fill: positive, if_bad: spreads}
      out: {dtype: dtype, shape: [R, V], access: out, may_alias: [probs], compare: rows}

  beam_advance:
    description: >-
      The W best of score + log_softmax(logits), best first. A finished beam offers only pad_id, at its own score.
    dims: {B: bound, W: fixed, V: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      pad_id: {type: int, default: 0, min: 0, max: 2147483647}
    tensors:
      logits: {dtype: dtype, shape: [B, W, V], if_bad: may_pass}
      score: {dtype: f32, shape: [B, W], if_bad: may_pass}
      finished: {dtype: [u8, bool], shape: [B, W], optional: true, fill: index, limit: 2}
      token: {dtype: i32, shape: [B, W], access: out}
      parent: {dtype: i32, shape: [B, W], access: out}
      new_score: {dtype: f32, shape: [B, W], access: out, compare: rows}
    rules:
      - {check: "W >= 1 && W <= 512", message: there are 1 to 512 beams}

  beam_reorder_kv:
    description: >-
      Gives a table in which each beam has its parent's pages, or the pairs with which kv_cache_copy_blocks copies
      them to its own.
    dims: {B: free, W: fixed, n: free}
    attributes:
      mode: {type: choice, values: [remap, copy_pairs], default: remap}
      page: {type: int, default: 16, min: 1}
    tensors:
      parent: {dtype: i32, shape: [B, W], fill: index, limit: W}
      block_table: {dtype: i32, shape: [B * W, n], fill: index, limit: 1000, if_bad: may_pass}
      seq_lens: {dtype: i32, shape: [B * W], optional: true, fill: index, limit: n * page + 1}
      table: {dtype: i32, shape: [B * W, n], access: out, optional: true}
      pairs: {dtype: i64, shape: [B * W * n, 2], access: out, optional: true}
    rules:
      - {check: "has(table) == (mode == 'remap')", message: remap writes table}
      - check: "has(pairs) == (mode == 'copy_pairs') && (has(seq_lens) || !has(pairs))"
        message: copy_pairs reads seq_lens and writes pairs

  speculative_verify:
    description: >-
      Accepts each request's drafts in order, by rejection sampling or greedily, and then adds a replacement or the
      bonus token. The rest of out is -1.
    dims: {B: free, T: free, V: free, S: free}
    attributes:
      seed: {type: int, default: 0, min: 0, max: 4294967295, tensor: {dtype: u32, shape: [B]}}
    tensors:
      draft: {dtype: i32, shape: [T], fill: index, limit: V}
      cu_draft: {dtype: i32, shape: [B + 1], fill: offsets, limit: T}
      target_probs: {dtype: f32, shape: [T, V], fill: positive, if_bad: may_pass}
      draft_probs: {dtype: f32, shape: [T, V], optional: true, fill: positive, if_bad: may_pass}
      bonus: {dtype: i32, shape: [B], fill: index, limit: V, if_bad: may_pass}
      uniform: {dtype: f32, shape: [T], fill: positive, if_bad: may_pass}
      greedy: {dtype: [u8, bool], shape: [B], optional: true, fill: index, limit: 2}
      inv_exp: {dtype: f32, shape: [B, V], optional: true, fill: positive, if_bad: may_pass}
      out: {dtype: i32, shape: [B, S + 1], access: out}
      accepted: {dtype: i32, shape: [B], access: out}
    rules:
      - {check: "V > 0", message: there must be a token}

  speculative_tree_build:
    description: Links each node to its first child and its next sibling. A parent comes before its children.
    dims: {B: free, N: free}
    tensors:
      parent: {dtype: i32, shape: [B, N], fill: earlier}
      first_child: {dtype: i32, shape: [B, N], access: out}
      next_sibling: {dtype: i32, shape: [B, N], access: out}
      depth: {dtype: i32, shape: [B, N], access: out}

  speculative_verify_tree:
    description: >-
      Walks from the root of each tree of drafts by the target's probabilities, and ends with one more token.
    dims: {B: free, N: free, V: free}
    attributes:
      seed: {type: int, default: 0, min: 0, max: 4294967295, tensor: {dtype: u32, shape: [B]}}
    tensors:
      draft: {dtype: i32, shape: [B, N - 1], fill: index, limit: V}
      target_probs: {dtype: f32, shape: [B, N, V], fill: positive, if_bad: may_pass}
      first_child: {dtype: i32, shape: [B, N], fill: later}
      next_sibling: {dtype: i32, shape: [B, N], fill: later}
      valid: {dtype: [u8, bool], shape: [B], optional: true, fill: index, limit: 2}
      path: {dtype: i32, shape: [B, N], access: out}
      tokens: {dtype: i32, shape: [B, N], access: out}
      accepted: {dtype: i32, shape: [B], access: out}
    rules:
      - {check: "N >= 1 && N <= 4096", message: a tree has 1 to 4096 nodes}
      - {check: "V > 0", message: there must be a token}

  speculative_compact:
    description: Packs the first accepted + 1 tokens of each request, with their positions. The rest is -1.
    dims: {B: free, S: free}
    tensors:
      out: {dtype: i32, shape: [B, S + 1], fill: index, limit: 1000, if_bad: may_pass}
      accepted: {dtype: i32, shape: [B], fill: index, limit: S + 1}
      seq_lens: {dtype: i32, shape: [B], fill: index, limit: 1000, if_bad: may_pass}
      tokens: {dtype: i32, shape: [B * (S + 1)], access: out}
      positions: {dtype: i32, shape: [B * (S + 1)], access: out}
      cu_out: {dtype: i32, shape: [B + 1], access: out}
      new_seq_lens: {dtype: i32, shape: [B], access: out, may_alias: [seq_lens]}

  eagle_next_token:
    description: Counts each request's ids below V, and gives the last of them or else its backup.
    dims: {B: free, n: free}
    attributes:
      V: {type: int, min: 0}
    tensors:
      sampled: {dtype: i64, shape: [B, n], fill: index, limit: 2 * V, if_bad: may_pass}
      discard: {dtype: [u8, bool], shape: [B], fill: index, limit: 2}
      backup: {dtype: i64, shape: [B], fill: index, limit: V, if_bad: may_pass}
      count: {dtype: i32, shape: [B], access: out}
      next: {dtype: i64, shape: [B], access: out}

  eagle_prepare_inputs:
    description: How many of each request's drafts were rejected, and the index of the input to sample from.
    dims: {B: free}
    tensors:
      cu_draft: {dtype: i32, shape: [B + 1], fill: offsets, limit: 3 * B, if_bad: may_pass}
      count: {dtype: i32, shape: [B], fill: index, limit: 4, if_bad: may_pass}
      qs: {dtype: i32, shape: [B + 1], fill: offsets, limit: 5 * B, if_bad: may_pass}
      rejected: {dtype: i32, shape: [B], access: out}
      sample_index: {dtype: i32, shape: [B], access: out}

  eagle_step_slots:
    description: >-
      Moves each request on by one position, and finds its slot. One that reaches max_len gets 0, pad_slot and the
      length 1.
    dims: {B: free, padded: free, max_pages: free}
    attributes:
      page: {type: int, min: 1}
      max_len: {type: int, min: 1}
      pad_slot: {type: int, default: -1}
    tensors:
      positions: {dtype: i64, shape: [B], fill: index, limit: max_len, if_bad: may_pass}
      block_table: {dtype: i32, shape: [B, max_pages], fill: index, limit: 1000, if_bad: may_pass}
      seq_lens: {dtype: i32, shape: [B], access: inout, fill: index, limit: max_len + 1, if_bad: may_pass}
      new_positions: {dtype: i64, shape: [B], access: out, may_alias: [positions]}
      slots: {dtype: i64, shape: [padded], access: out}
    rules:
      - {check: "padded >= B", message: slots needs an entry for each request}

  eagle_expand:
    description: Repeats each request's value over its range, with replace_to in place of replace_from.
    dims: {B: free, T: free}
    attributes:
      dtype: {type: dtype, values: [f32, i32, i64]}
      replace_from: {type: float, default: 0, min: -2147483648, max: 2147483647}
      replace_to: {type: float, default: 0, min: -2147483648, max: 2147483647}
    tensors:
      value: {dtype: dtype, shape: [B]}
      cu: {dtype: i32, shape: [B + 1], fill: offsets, limit: T}
      out: {dtype: dtype, shape: [T], access: out, compare: bits}

  eagle_build_inputs:
    description: >-
      Lays out the drafter's inputs: each request's accepted ids, its next token, n - 1 of mask_id, and pad_id for
      those rejected.
    dims: {B: free, T: free}
    attributes:
      n: {type: int, min: 1}
      shift: {type: int, default: 0, min: 0, max: 1}
      mask_id: {type: int, default: 0}
      pad_id: {type: int, default: 0}
    tensors:
      ids: {dtype: i64, shape: [T], fill: index, limit: 1000, if_bad: may_pass}
      positions: {dtype: i64, shape: [T], fill: index, limit: 1000, if_bad: may_pass}
      next: {dtype: i64, shape: [B], fill: index, limit: 1000, if_bad: may_pass}
      qs: {dtype: i32, shape: [B + 1], fill: offsets, limit: T}
      last: {dtype: i32, shape: [B], fill: index, limit: T}
      out_ids: {dtype: i64, shape: [T + B * (n - shift)], access: out}
      out_positions: {dtype: i64, shape: [T + B * (n - shift)], access: out}
      is_masked: {dtype: [u8, bool], shape: [T + B * (n - shift)], access: out}
      is_rejected: {dtype: [u8, bool], shape: [T + B * (n - shift)], access: out}
      new_index: {dtype: i32, shape: [B * n], access: out}
      hidden_map: {dtype: i32, shape: [T], access: out, optional: true}
    rules:
      - {check: "shift == 1 || !has(hidden_map)", message: hidden_map needs shift}

  quantized_lm_head_sample:
    description: >-
      argmax or sample_categorical of h * transpose(w) + bias, without storing those logits. The modes top_k and top_p
      choose among the top_k best.
    family: quantization
    dims: {T: bound, V: fixed, K: fixed}
    attributes:
      format: {type: format, values: [dense], default: dense}
      dtype: {type: dtype, values: [f16, bf16, f32]}
      mode: {type: choice, values: [argmax, categorical, top_k, top_p], default: argmax}
      temperature: {type: float, default: 1, min: 0, tensor: {dtype: f32, shape: [T]}}
      top_k: {type: int, default: 0, min: 0, max: 512}
      top_p: {type: float, default: 1, min: 0, max: 1, tensor: {dtype: f32, shape: [T]}}
      seed: {type: int, default: 0, min: 0, max: 4294967295, tensor: {dtype: u32, shape: [T]}}
    weights:
      wq: {format: format, shape: [V, K], optional: true}
    tensors:
      h: {dtype: dtype, shape: [T, K]}
      w: {dtype: dtype, shape: [V, K], optional: true, if_bad: may_pass}
      bias: {dtype: dtype, shape: [V], optional: true, if_bad: may_pass}
      offset:
        dtype: u32
        shape: [T]
        optional: true
        fill: bytes
        description: "Each row's random counter. By default the row's number, or 0 when there is a seed for each row."
      token: {dtype: i32, shape: [T], access: out, strides: dense, compare: rows}
    rules:
      - check: "has(w) == (format == 'dense') && has(wq) != has(w)"
        message: give either dense weights as w, or packed ones as wq
      - check: "top_k > 0 || mode == 'argmax' || mode == 'categorical'"
        message: the modes top_k and top_p need a top_k from 1 to 512
      - {check: "V > 0", message: there must be a token}
kernels:
  - {operation: argmax, devices: [cpu, cuda]}
  - {operation: sample_categorical, devices: [cpu, cuda]}
  - {operation: top_k_renorm, devices: [cpu, cuda]}
  - {operation: top_p_renorm, devices: [cpu, cuda]}
  - {operation: logits_penalties, devices: [cpu, cuda]}
  - {operation: grammar_mask, devices: [cpu, cuda]}
  - {operation: logits_bad_words, devices: [cpu, cuda]}
  - {operation: logits_no_repeat_ngram, devices: [cpu, cuda]}
  - {operation: logits_dry, devices: [cpu, cuda]}
  - {operation: logits_truncate, devices: [cpu, cuda]}
  - {operation: logits_quadratic, devices: [cpu, cuda]}
  - {operation: probs_skew, devices: [cpu, cuda]}
  - {operation: beam_advance, devices: [cpu, cuda]}
  - {operation: beam_reorder_kv, devices: [cpu, cuda]}
  - {operation: speculative_verify, devices: [cpu, cuda]}
  - {operation: speculative_tree_build, devices: [cpu, cuda]}
  - {operation: speculative_verify_tree, devices: [cpu, cuda]}
  - {operation: speculative_compact, devices: [cpu, cuda]}
  - {operation: eagle_next_token, devices: [cpu, cuda]}
  - {operation: eagle_prepare_inputs, devices: [cpu, cuda]}
  - {operation: eagle_step_slots, devices: [cpu, cuda]}
  - {operation: eagle_expand, devices: [cpu, cuda]}
  - {operation: eagle_build_inputs, devices: [cpu, cuda]}
  - {operation: quantized_lm_head_sample, devices: [cpu, cuda]}
