# Generated from manifests/ by `quixi coverage --write .quixicore`.
schema_version: 0.1
backend: cuda
status_values:
  - implemented
  - partial
  - experimental
  - planned
  - unsupported
  - capability_gated
layout: plugins
families:
  norms:
    status: partial
    paths:
      - plugins/norms
  activations:
    status: partial
    paths:
      - plugins/activations
  attention:
    status: partial
    paths:
      - plugins/attention
  linear_attention:
    status: partial
    paths:
      - plugins/linear_attention
  ssm:
    status: partial
    paths:
      - plugins/ssm
  matmul:
    status: partial
    paths:
      - plugins/matmul
      - plugins/moe
  quantization:
    status: partial
    paths:
      - plugins/sdk
      - plugins/formats/affine3
      - plugins/formats/affine6
      - plugins/formats/affine8_f32
      - plugins/formats/bitnet
      - plugins/formats/bnb_fp4
      - plugins/formats/bnb_nf4
      - plugins/formats/e5m2
      - plugins/formats/fp4_e2m1
      - plugins/formats/fp8_block
      - plugins/formats/fp8_e4m3
      - plugins/formats/fp8_f32
      - plugins/formats/fp8_gguf
      - plugins/formats/fp8_raw
      - plugins/formats/hqq
      - plugins/formats/iq1_m
      - plugins/formats/iq1_s
      - plugins/formats/iq2_s
      - plugins/formats/iq2_xs
      - plugins/formats/iq2_xxs
      - plugins/formats/iq3_s
      - plugins/formats/iq3_xxs
      - plugins/formats/iq4_nl
      - plugins/formats/iq4_xs
      - plugins/formats/kU4
      - plugins/formats/kU4B8
      - plugins/formats/mxfp4
      - plugins/formats/mxfp6_e2m3
      - plugins/formats/mxfp6_e3m2
      - plugins/formats/mxfp8
      - plugins/formats/nvfp4
      - plugins/formats/nvfp4_gguf
      - plugins/formats/q1_0
      - plugins/formats/q2_0
      - plugins/formats/q2_K
      - plugins/formats/q3_K
      - plugins/formats/q4_0
      - plugins/formats/q4_1
      - plugins/formats/q4_K
      - plugins/formats/q5_0
      - plugins/formats/q5_1
      - plugins/formats/q5_K
      - plugins/formats/q6_K
      - plugins/formats/q8_0
      - plugins/quantization
      - plugins/sampling
      - plugins/formats/tq1_0
      - plugins/formats/tq2_0
      - plugins/formats/u2_g32
      - plugins/formats/u3_g128
      - plugins/formats/u4_f32
      - plugins/formats/u4_g32
      - plugins/formats/u8_f32
  moe:
    status: partial
    paths:
      - plugins/sdk
      - plugins/formats/affine3
      - plugins/formats/affine6
      - plugins/formats/affine8_f32
      - plugins/formats/bitnet
      - plugins/formats/bnb_fp4
      - plugins/formats/bnb_nf4
      - plugins/formats/e5m2
      - plugins/formats/fp4_e2m1
      - plugins/formats/fp8_block
      - plugins/formats/fp8_e4m3
      - plugins/formats/fp8_f32
      - plugins/formats/fp8_gguf
      - plugins/formats/fp8_raw
      - plugins/formats/hqq
      - plugins/formats/iq1_m
      - plugins/formats/iq1_s
      - plugins/formats/iq2_s
      - plugins/formats/iq2_xs
      - plugins/formats/iq2_xxs
      - plugins/formats/iq3_s
      - plugins/formats/iq3_xxs
      - plugins/formats/iq4_nl
      - plugins/formats/iq4_xs
      - plugins/formats/kU4
      - plugins/formats/kU4B8
      - plugins/moe
      - plugins/formats/mxfp4
      - plugins/formats/mxfp6_e2m3
      - plugins/formats/mxfp6_e3m2
      - plugins/formats/mxfp8
      - plugins/formats/nvfp4
      - plugins/formats/nvfp4_gguf
      - plugins/formats/q1_0
      - plugins/formats/q2_0
      - plugins/formats/q2_K
      - plugins/formats/q3_K
      - plugins/formats/q4_0
      - plugins/formats/q4_1
      - plugins/formats/q4_K
      - plugins/formats/q5_0
      - plugins/formats/q5_1
      - plugins/formats/q5_K
      - plugins/formats/q6_K
      - plugins/formats/q8_0
      - plugins/formats/tq1_0
      - plugins/formats/tq2_0
      - plugins/formats/u2_g32
      - plugins/formats/u3_g128
      - plugins/formats/u4_f32
      - plugins/formats/u4_g32
      - plugins/formats/u8_f32
  sampling:
    status: partial
    paths:
      - plugins/sampling
  serving:
    status: partial
    paths:
      - plugins/serving
  optimizers:
    status: partial
    paths:
      - plugins/optimizers
  collectives:
    status: planned
    paths: []
  utils:
    status: partial
    paths:
      - plugins/utils
operations:
  act_quant:
    family: quantization
    status: implemented
    path: plugins/quantization
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Encodes x as int8 or fp8 codes that mean scale * (code - zero). It writes scale and zero, or reads static_scale and static_zero in their place.
  act_quant_int8:
    family: quantization
    status: implemented
    path: plugins/quantization
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for act_quant.
  adamw:
    family: optimizers
    status: implemented
    path: plugins/optimizers
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: One step on flat tensors, in place. m and v become running means of grad and of its square, and with their bias corrected, param -= lr * (m / (sqrt(v) + eps) + weight_decay * param).
  argmax:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Each row's best token. Ties go to the lower one, and a row that is all masked gives -1.
  attention:
    family: attention
    status: implemented
    path: plugins/attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: o = softmax(scale * q * transpose(k) + alibi * distance + mask) * v over the visible keys. Queries align with the last keys. A query that sees none gets o = 0 and lse = -inf.
  attention_with_lse:
    family: attention
    status: implemented
    path: plugins/attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for attention.
  window_attention:
    family: attention
    status: implemented
    path: plugins/attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for attention.
  gqa_swa:
    family: attention
    status: implemented
    path: plugins/attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for attention.
  attention_backward:
    family: attention
    status: implemented
    path: plugins/attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: The gradients of attention, from its o and lse. Sinks are part of lse, and are not given again.
  gqa_backward:
    family: attention
    status: implemented
    path: plugins/attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for attention_backward.
  attention_tau_gate:
    family: attention
    status: implemented
    path: plugins/attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Multiplies each head of Q by tanh(lin[t, 0, h]) + tau[positions[t], h], and of V by the same with lin[t, 1, h].
  based_attention:
    family: linear_attention
    status: implemented
    path: plugins/linear_attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: o_i = sum over j <= i of (1 + s + s * s / 2) * v_j, where s = q_i . k_j / 4. It is not normalised.
  based:
    family: linear_attention
    status: implemented
    path: plugins/linear_attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for based_attention.
  beam_advance:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: The W best of score + log_softmax(logits), best first. A finished beam offers only pad_id, at its own score.
  beam_reorder_kv:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Gives a table in which each beam has its parent's pages, or the pairs with which kv_cache_copy_blocks copies them to its own.
  complex_gemm:
    family: matmul
    status: implemented
    path: plugins/matmul
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: y = a * b, where plane 0 of each holds the real parts and plane 1 the imaginary.
  cross_entropy:
    family: utils
    status: implemented
    path: plugins/utils
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: For each row z of the logits, loss = lse - (1 - label_smoothing) * z[target] - label_smoothing * mean(z) + z_loss * lse * lse. A row that is ignored gives 0 in both outputs.
  cross_entropy_backward:
    family: utils
    status: implemented
    path: plugins/utils
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: The gradient of cross_entropy with the same attributes. A row that is ignored gives zeros.
  decode_attention:
    family: serving
    status: implemented
    path: plugins/serving
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: attention for one query a sequence, over a cache whose used part a mask shows. The sequences' keys lie side by side, or are the rows of one cache that block_table lists. A negative row is hidden.
  dense_gemm:
    family: matmul
    status: implemented
    path: plugins/matmul
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: y = a * b. Either operand may be a transposed view.
  dequantize:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Decodes weights. The f32 values are exact; narrower ones are those rounded once. Formats are affine3, affine6, affine8_f32, bitnet, bnb_fp4, bnb_nf4, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_f32, fp8_gguf, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0, u2_g32, u3_g128, u4_f32, u4_g32, u8_f32.
  dropout:
    family: utils
    status: implemented
    path: plugins/utils
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: An element becomes x / (1 - p) if the random number of its flat index is at least p, and else 0. The backward pass is the same call on dy.
  eagle_build_inputs:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: "Lays out the drafter's inputs: each request's accepted ids, its next token, n - 1 of mask_id, and pad_id for those rejected."
  eagle_expand:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Repeats each request's value over its range, with replace_to in place of replace_from.
  eagle_next_token:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Counts each request's ids below V, and gives the last of them or else its backup.
  eagle_prepare_inputs:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: How many of each request's drafts were rejected, and the index of the input to sample from.
  eagle_step_slots:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Moves each request on by one position, and finds its slot. One that reaches max_len gets 0, pad_slot and the length 1.
  embedding_backward:
    family: serving
    status: implemented
    path: plugins/serving
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Row v of dtable is scale times the sum of dy over the tokens whose id is v, added in order.
  embedding_lookup:
    family: serving
    status: implemented
    path: plugins/serving
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: out = scale * table[ids] + add, rounded once. An id outside the table is padding, and reads as zeros.
  fft_convolution:
    family: ssm
    status: implemented
    path: plugins/ssm
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: y[t] = sum(filter[j] * u[(t - j) mod fft_size]), with both padded by zeros. It is circular by default, and the causal linear convolution when fft_size is at least L + Lf - 1.
  fftconv:
    family: ssm
    status: implemented
    path: plugins/ssm
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for fft_convolution.
  fp8_scaled_gemm:
    family: matmul
    status: implemented
    path: plugins/matmul
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: y[m, n] = scale_a[m] * scale_b[n] * sum(a[m, k] * b[n, k]). A scale that is left out is 1.
  fp8_gemm:
    family: matmul
    status: implemented
    path: plugins/matmul
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for fp8_scaled_gemm.
  fp8fp32_matmul:
    family: matmul
    status: implemented
    path: plugins/matmul
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for fp8_scaled_gemm.
  gdn_decode:
    family: linear_attention
    status: partial
    path: plugins/linear_attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: gdn_short_conv with SiLU, gdn_qkv_prepare, gdn_gate_beta, gdn_recurrence and gdn_gated_rmsnorm, for one token of each sequence and with no rounding in between. A sequence that has slot -1 is left alone.
  gdn_gate_beta:
    family: linear_attention
    status: partial
    path: plugins/linear_attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: gdn_recurrence's g = exp(-exp(a_log) * softplus(a + dt_bias)) and beta = sigmoid(b).
  gdn_gated_rmsnorm:
    family: linear_attention
    status: partial
    path: plugins/linear_attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: y = x / sqrt(mean(x^2) + eps) * weight * silu(z), for each head.
  gdn_qkv_prepare:
    family: linear_attention
    status: partial
    path: plugins/linear_attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Splits each row into the heads of q, k and v. A head x of q or k becomes its scale times x / sqrt(sum(x^2) + eps).
  gdn_recurrence:
    family: linear_attention
    status: implemented
    path: plugins/linear_attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Gated DeltaNet on a ragged batch. For each token, S = g * S, then S += beta * (v - S * k) * transpose(k), then o = scale * S * q. A sequence that is empty or has slot -1 is left alone.
  gdn_short_conv:
    family: linear_attention
    status: partial
    path: plugins/linear_attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: A causal convolution of each channel by itself, on a ragged batch. The weights and the state's inputs run from the oldest to the latest. A sequence that is empty or has slot -1 is left alone.
  causal_conv1d_prefill:
    family: linear_attention
    status: partial
    path: plugins/linear_attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Another name for gdn_short_conv.
  causal_conv1d_decode:
    family: linear_attention
    status: partial
    path: plugins/linear_attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Another name for gdn_short_conv.
  gelu:
    family: activations
    status: implemented
    path: plugins/activations
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: y = gelu(x).
  gelu_backward:
    family: activations
    status: implemented
    path: plugins/activations
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: dx = dy * gelu'(x).
  gemm_gate_residual:
    family: matmul
    status: implemented
    path: plugins/matmul
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: y = (x * transpose(w) + bias) * gate + residual.
  glu:
    family: activations
    status: implemented
    path: plugins/activations
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: y = activation(a) * b. The two may be the halves of one tensor.
  glu_backward:
    family: activations
    status: implemented
    path: plugins/activations
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: The gradients of glu. They are 0 at reglu's corner, and for an operand at or past its limit.
  glu_quant:
    family: activations
    status: implemented
    path: plugins/activations
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: glu, and then symmetric act_quant of the unrounded result.
  grammar_mask:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Masks token v unless bit v % 32 of word v / 32 is set.
  grouped_gemm:
    family: matmul
    status: partial
    path: plugins/moe
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Multiplies each block of rows by the transpose of its own dense expert.
  hadamard:
    family: utils
    status: implemented
    path: plugins/utils
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: y[i] = scale * sum((-1)^popcount(i & j) * x[j]), where D is a power of two. At the default scale the two directions undo each other.
  hedgehog_attention:
    family: linear_attention
    status: implemented
    path: plugins/linear_attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Softmax attention, weighted by beta, to the keys in a query's chunk of 64 and the one before; linear attention on learned features, weighted by alpha, to the earlier ones; and one normaliser for both.
  hedgehog:
    family: linear_attention
    status: implemented
    path: plugins/linear_attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for hedgehog_attention.
  indexer_k_gather:
    family: serving
    status: implemented
    path: plugins/serving
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Copies whole sequences from the lightning indexer's cache. A negative page reads as zeros.
  indexer_k_quant_cache:
    family: serving
    status: implemented
    path: plugins/serving
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Writes fp8 act_quant of k to the lightning indexer's cache, where a page holds all its codes and then all its f32 scales.
  int8_gemm:
    family: matmul
    status: implemented
    path: plugins/matmul
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: y = a * transpose(b), exact unless a sum leaves 32 bits, when it wraps.
  int8_matmul:
    family: matmul
    status: implemented
    path: plugins/matmul
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for int8_gemm.
  kv_cache_copy_blocks:
    family: serving
    status: implemented
    path: plugins/serving
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Copies pages of any format. Every read sees the contents from before the call. A pair with a negative page is skipped.
  kv_cache_gather:
    family: serving
    status: implemented
    path: plugins/serving
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Decodes whole sequences from their pages. A negative page reads as zeros.
  kv_cache_scatter:
    family: serving
    status: implemented
    path: plugins/serving
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Encodes keys and values, and writes them to their slots. A negative slot writes nothing.
  l2_normalize:
    family: utils
    status: implemented
    path: plugins/utils
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: y = x / sqrt(sum(x^2) + eps), over the last axis.
  layer_norm:
    family: norms
    status: implemented
    path: plugins/norms
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: As rms_norm, with h centred first and a bias added last. Dropout applies to x before the residual is added.
  layernorm:
    family: norms
    status: implemented
    path: plugins/norms
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for layer_norm.
  layer_norm_backward:
    family: norms
    status: implemented
    path: plugins/norms
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: The gradients of layer_norm. mean and rstd are found again unless they are given.
  linear_attention:
    family: linear_attention
    status: implemented
    path: plugins/linear_attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: o_i = sum over j <= i of exp(-slope * (i - j)) * (q_i . k_j) * v_j, with no scale, feature map or normaliser. Unless it is causal, the sum is over all j.
  linear_attn:
    family: linear_attention
    status: implemented
    path: plugins/linear_attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for linear_attention.
  linear_epilogue:
    family: matmul
    status: implemented
    path: plugins/matmul
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: y = activation(x * transpose(w) + bias).
  decode_linear_epilogue:
    family: matmul
    status: implemented
    path: plugins/matmul
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for linear_epilogue.
  logits_bad_words:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Masks a word's last token when the history ends with its earlier ones.
  logits_dry:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Takes multiplier * base^(m - allowed_length) from each token that would extend a repetition of m >= allowed_length tokens.
  logits_no_repeat_ngram:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Masks each token that would complete an n-gram that the history has already.
  logits_penalties:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Adds the bias; applies repetition to the tokens in the history, and presence and frequency to those after the prompt; and masks eos_id until min_length tokens follow the prompt.
  logits_quadratic:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: With d = logit - max, gives max - factor * (3 - curve) / 2 * d^2 + factor * (curve - 1) / 2 * d^3.
  logits_truncate:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Masks the tokens that a rule finds too unlikely or, under xtc, too likely.
  mask_ranges:
    family: attention
    status: partial
    path: plugins/attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: For each query the least run of keys outside which its mask is -inf, as a begin and an end, and then 1 if the mask within it is not all 0. With these, attention passes over hidden keys and seldom reads the mask.
  merge_attn_states:
    family: attention
    status: implemented
    path: plugins/attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Joins the results of attention over two sets of keys. A side whose lse is infinite is empty. With out_scale, o is fp8(o / out_scale).
  mla_decode:
    family: serving
    status: implemented
    path: plugins/serving
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Decoding over a cache of one latent row for each token. The key is the whole row and the value its first 512 elements. With indices, only those positions are visible.
  mla_kv_insert:
    family: serving
    status: implemented
    path: plugins/serving
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: "Writes rows of mla_decode's cache: the latent, through rms_norm if it has a weight, and then k_pe through interleaved rope."
  moe_align:
    family: moe
    status: partial
    path: plugins/moe
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Lists the assignments t * k + j by expert, and pads each expert's to whole blocks with T * k. An id of -1 is left out.
  moe_choices_qgemm:
    family: moe
    status: partial
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Multiplies the row of each of a token's choices by its expert, and adds the weighted results, in one launch. Formats are affine3, affine6, affine8_f32, bitnet, bnb_fp4, bnb_nf4, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_f32, fp8_gguf, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0, u2_g32, u3_g128, u4_f32, u4_g32, u8_f32.
  moe_choices_qglu:
    family: moe
    status: partial
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: A gated linear unit of each token with each expert that it chose, in one launch and with no sorting. It reads an expert once for each choice, so it suits few tokens. Formats are affine3, affine6, affine8_f32, bitnet, bnb_fp4, bnb_nf4, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_f32, fp8_gguf, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0, u2_g32, u3_g128, u4_f32, u4_g32, u8_f32.
  moe_experts:
    family: moe
    status: partial
    path: plugins/moe
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: moe_layer for given ids and weights, with the gate and up as two stacks in one format.
  moe_experts_quant:
    family: moe
    status: partial
    path: plugins/moe
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Quantizes each expert's rows to NVFP4 for moe_grouped_gemm_nvfp4, after SwiGLU if asked.
  moe_gather:
    family: moe
    status: partial
    path: plugins/moe
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Row r of xs is x[sorted[r] / k], or zeros for padding.
  moe_grouped_gemm_fp8:
    family: moe
    status: partial
    path: plugins/moe
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: grouped_gemm for e4m3 experts with a scale for each row.
  moe_grouped_gemm_nvfp4:
    family: moe
    status: partial
    path: plugins/moe
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Multiplies each expert's rows of NVFP4 activations by its NVFP4 weights, and by alpha. A row is G groups of 16.
  moe_grouped_gemm_swiglu:
    family: moe
    status: partial
    path: plugins/moe
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: grouped_gemm, and then silu(gate) * up of the unrounded sums. The gate is the first half of N.
  moe_grouped_gemm_wna16:
    family: moe
    status: partial
    path: plugins/moe
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: grouped_gemm for experts whose weights are (code - zero) * scale. The low nibble comes first, along K in w and along N in zero, which is 8 or 128 unless given.
  moe_grouped_qgate_up:
    family: moe
    status: partial
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: moe_grouped_qswiglu with the gate and up as two matrices in one format. Formats are affine3, affine6, affine8_f32, bitnet, bnb_fp4, bnb_nf4, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_f32, fp8_gguf, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0, u2_g32, u3_g128, u4_f32, u4_g32, u8_f32.
  moe_grouped_qgemm:
    family: moe
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: qgemm with each block of rows multiplied by its own expert. Formats are affine3, affine6, affine8_f32, bitnet, bnb_fp4, bnb_nf4, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_f32, fp8_gguf, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0, u2_g32, u3_g128, u4_f32, u4_g32, u8_f32.
  moe_grouped_qswiglu:
    family: moe
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: qgemm_glu with each block of rows multiplied by its own expert. Formats are affine3, affine6, affine8_f32, bitnet, bnb_fp4, bnb_nf4, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_f32, fp8_gguf, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0, u2_g32, u3_g128, u4_f32, u4_g32, u8_f32.
  moe_layer:
    family: moe
    status: implemented
    path: plugins/moe
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Routes x by its logits, or takes ids and weights; multiplies by the experts' gate-and-up and down matrices; and adds their weighted results.
  moe_lora_align:
    family: moe
    status: partial
    path: plugins/moe
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Row l is moe_align of the tokens of adapter l, or all padding unless l is enabled and in lora_ids.
  moe_qgemm:
    family: moe
    status: partial
    path: plugins/moe
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Row t * k + j of y is the product of token t with the expert ids[t, j], or zeros if that id is negative.
  moe_route_topk:
    family: moe
    status: partial
    path: plugins/moe
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Chooses each token's k experts by score + bias, best first, among the top_groups best groups. Their weights are the scores without the bias.
  moe_route_grouped:
    family: moe
    status: partial
    path: plugins/moe
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Another name for moe_route_topk.
  moe_unpermute_weighted_reduce:
    family: moe
    status: partial
    path: plugins/moe
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: out[t] is the sum of weights[t, j] * y[inverse[t * k + j]] in the order of j, without those that are -1. Without inverse, that row of y is t * k + j. With ids, a choice whose id is negative is left out too, and each weight is multiplied by any expert_scale[id].
  mrope:
    family: attention
    status: partial
    path: plugins/attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: rope for tokens with a position in time, height and width. So many pairs turn by the height and by the width, and the others by the time.
  norm_quant:
    family: norms
    status: implemented
    path: plugins/norms
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: rms_norm or layer_norm, and then symmetric act_quant of the unrounded result.
  residual_rms_norm_quant:
    family: norms
    status: implemented
    path: plugins/norms
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for norm_quant.
  paged_attention_advanced:
    family: serving
    status: implemented
    path: plugins/serving
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Causal attention over a paged cache that holds the new tokens already. Each sequence has one query, unless cu_q is given. Pages that are negative, or 0 in page_mask, are hidden.
  prefix_append_attention:
    family: serving
    status: implemented
    path: plugins/serving
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for paged_attention_advanced.
  permute_cols:
    family: moe
    status: partial
    path: plugins/moe
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: y[r, c] = x[r, perm[c]], bit for bit.
  prepare:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Rearranges R rows of canonical bytes, losslessly, into their place in the prepared weights. Formats are affine3, affine6, affine8_f32, bitnet, bnb_fp4, bnb_nf4, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_f32, fp8_gguf, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0, u2_g32, u3_g128, u4_f32, u4_g32, u8_f32.
  probs_skew:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Raises the running sum of the probabilities, in the tokens' order, to the power exp(skew).
  put_codes:
    family: quantization
    status: planned
  qgemm:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: y = activation(x[:, perm] * transpose(w) + bias) + residual. Prepared weights are the fast ones. Formats are affine3, affine6, affine8_f32, bitnet, bnb_fp4, bnb_nf4, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_f32, fp8_gguf, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0, u2_g32, u3_g128, u4_f32, u4_g32, u8_f32.
  qgemv:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for qgemm.
  qgemm_gate_up:
    family: quantization
    status: partial
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: qgemm_glu with the gate and up as two matrices in one format. Formats are affine3, affine6, affine8_f32, bitnet, bnb_fp4, bnb_nf4, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_f32, fp8_gguf, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0, u2_g32, u3_g128, u4_f32, u4_g32, u8_f32.
  qgemm_glu:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: A gated linear unit of qgemm's unrounded sums. The gate's rows come first in w, then the up rows. Formats are affine3, affine6, affine8_f32, bitnet, bnb_fp4, bnb_nf4, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_f32, fp8_gguf, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0, u2_g32, u3_g128, u4_f32, u4_g32, u8_f32.
  qgemm_int:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: y = x_scale * (xq - x_zero) * transpose(weights) + bias, with integer sums. The weights are w_scale * w for the format int8, and wq for any other. Formats are bitnet, int8.
  qgemm_multi:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: qgemm of one x by two or three matrices, such as Q, K and V. Those in the first one's format share a launch. Formats are affine3, affine6, affine8_f32, bitnet, bnb_fp4, bnb_nf4, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_f32, fp8_gguf, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0, u2_g32, u3_g128, u4_f32, u4_g32, u8_f32.
  qgemm_select:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: The top_k best scores of each row, best first, without storing the logits x * transpose(w) + bias. A score is logit / temperature, plus Gumbel noise if asked, which makes the best one a draw from the softmax. Ties go to the lower index, and a place with no finite score gets index -1. Formats are affine3, affine6, affine8_f32, bitnet, bnb_fp4, bnb_nf4, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_f32, fp8_gguf, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0, u2_g32, u3_g128, u4_f32, u4_g32, u8_f32.
  qk_norm_rope:
    family: norms
    status: implemented
    path: plugins/norms
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: rms_norm of each head and then rope, with no rounding between them.
  quantize:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Encodes a dense matrix as canonical bytes. NaN and infinity are faults. Formats are affine3, affine6, affine8_f32, bitnet, bnb_fp4, bnb_nf4, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_f32, fp8_gguf, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0, u2_g32, u3_g128, u4_f32, u4_g32, u8_f32.
  quantized_attention:
    family: serving
    status: implemented
    path: plugins/serving
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: attention whose keys and values are packed rows of a weight format.
  quantized_embedding:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: out = scale * table[ids] + add, rounded once. An id outside the table is padding, and reads as zeros. Formats are affine3, affine6, affine8_f32, bitnet, bnb_fp4, bnb_nf4, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_f32, fp8_gguf, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0, u2_g32, u3_g128, u4_f32, u4_g32, u8_f32.
  quantized_lm_head_sample:
    family: quantization
    status: implemented
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: argmax or sample_categorical of h * transpose(w) + bias, without storing those logits. The modes top_k and top_p choose among the top_k best.
  recode:
    family: quantization
    status: planned
  rms_norm:
    family: norms
    status: implemented
    path: plugins/norms
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: y = h / sqrt(mean(h^2) + eps) * (weight + weight_offset), where h = x + residual is rounded to the dtype and is also residual_out.
  rms_norm_backward:
    family: norms
    status: implemented
    path: plugins/norms
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: The gradients of rms_norm. rstd, which is 1 / sqrt(mean(x^2) + eps), is found again unless it is given.
  rms_norm_linear:
    family: norms
    status: partial
    path: plugins/norms
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: rms_norm, and projected = y * transpose(w) in the same launch. It reads x for each row of w, so it suits a router and a few tokens.
  rope:
    family: attention
    status: implemented
    path: plugins/attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Turns R values of each head in pairs, by the angles of its position, and copies the rest.
  rotary_positioned:
    family: attention
    status: implemented
    path: plugins/attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for rope.
  rope_decode_attention:
    family: serving
    status: partial
    path: plugins/serving
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: rope_kv_insert and then decode_attention, with the same bits, but q stays as it is. Sequence b has the first Lk rows of page first_page + b, or the pages of one row that block_table lists.
  rope_kv_insert:
    family: serving
    status: implemented
    path: plugins/serving
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: rope on k, or qk_norm_rope when it has a norm weight, and then kv_cache_scatter. q is turned in place likewise, whatever its slot.
  rope_paged_attention:
    family: serving
    status: implemented
    path: plugins/serving
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: rope_kv_insert and then paged_attention_advanced, with the same bits, but q stays as it is. Hopper decodes short contexts in a 16-bit cache in one launch.
  sample_categorical:
    family: sampling
    status: implemented
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Divides by the temperature, applies top_k, top_p, min_p and typical_p in that order, and draws from what is left. Temperature 0 is argmax.
  top_k_sample:
    family: sampling
    status: implemented
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for sample_categorical.
  selective_scan:
    family: ssm
    status: implemented
    path: plugins/ssm
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Mamba on a ragged batch. For each token, S = exp(step * A) * S + step * u * b, and y = (S . c + skip * u) * silu(z), where step is delta + delta_bias. A sequence that is empty or has slot -1 is left alone.
  sigmoid_mul:
    family: activations
    status: implemented
    path: plugins/activations
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: y = sigmoid(a) * b.
  softmax:
    family: activations
    status: implemented
    path: plugins/activations
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Over the last axis. A row that is all -inf gives zeros.
  softmax_backward:
    family: activations
    status: implemented
    path: plugins/activations
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: dx = y * (dy - sum(y * dy)).
  speculative_compact:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Packs the first accepted + 1 tokens of each request, with their positions. The rest is -1.
  speculative_tree_build:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Links each node to its first child and its next sibling. A parent comes before its children.
  speculative_verify:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Accepts each request's drafts in order, by rejection sampling or greedily, and then adds a replacement or the bonus token. The rest of out is -1.
  speculative_verify_tree:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Walks from the root of each tree of drafts by the target's probabilities, and ends with one more token.
  ssd_prefill:
    family: ssm
    status: implemented
    path: plugins/ssm
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Mamba-2. For each token, S = exp(a) * S + x * transpose(b), and y = S * c. The caller folds the time step into x and a.
  swiglu_oai:
    family: activations
    status: implemented
    path: plugins/activations
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: "glu in that mode: y = a' * sigmoid(alpha * a') * (1 + b'), with a' = min(a, limit) and b' = clamp(b, -limit, limit)."
  top_k_renorm:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Keeps exactly the top_k largest probabilities, and rescales them to sum to 1.
  top_p_renorm:
    family: sampling
    status: partial
    path: plugins/sampling
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Keeps the largest probabilities until their share reaches top_p, and those tied with the last, and rescales them to sum to 1.
  turboquant:
    family: quantization
    status: implemented
    path: plugins/quantization
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Encodes keys and values into their slots of a cache, one side rotated and one uniform. A negative slot writes nothing.
  turboquant_attention:
    family: serving
    status: implemented
    path: plugins/serving
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: paged_attention_advanced for one query a sequence, over the cache that turboquant writes.
  turboquant_decode:
    family: quantization
    status: implemented
    path: plugins/quantization
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Reads the listed slots of that cache back. A negative slot reads as zeros.
  unprepare:
    family: quantization
    status: partial
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    notes: Recovers R rows of canonical bytes from prepared weights. Formats are affine3, affine6, affine8_f32, bitnet, bnb_fp4, bnb_nf4, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_f32, fp8_gguf, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0, u2_g32, u3_g128, u4_f32, u4_g32, u8_f32.
  vertical_slash_index:
    family: attention
    status: implemented
    path: plugins/attention
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: "MInference's index: for each block of queries, the blocks of keys that cover its slashes and the vertical keys that lie outside them. Entries past a count are 0."
notes: Only the entries under operations are claims. A family with any kernel is listed as partial.
