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
    status: planned
    paths: []
  activations:
    status: planned
    paths: []
  attention:
    status: planned
    paths: []
  linear_attention:
    status: planned
    paths: []
  ssm:
    status: planned
    paths: []
  matmul:
    status: planned
    paths: []
  quantization:
    status: partial
    paths:
      - plugins/sdk
      - plugins/formats/bitnet
      - plugins/formats/e5m2
      - plugins/formats/fp4_e2m1
      - plugins/formats/fp8_block
      - plugins/formats/fp8_e4m3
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
      - plugins/formats/tq1_0
      - plugins/formats/tq2_0
  moe:
    status: partial
    paths:
      - plugins/sdk
      - plugins/formats/bitnet
      - plugins/formats/e5m2
      - plugins/formats/fp4_e2m1
      - plugins/formats/fp8_block
      - plugins/formats/fp8_e4m3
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
      - plugins/formats/tq1_0
      - plugins/formats/tq2_0
  sampling:
    status: planned
    paths: []
  serving:
    status: planned
    paths: []
  optimizers:
    status: planned
    paths: []
  collectives:
    status: planned
    paths: []
  utils:
    status: planned
    paths: []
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
  dequantize:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Decodes weights. The f32 values are exact; narrower ones are those rounded once. Formats are bitnet, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0.
  moe_grouped_qgemm:
    family: moe
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: qgemm with each block of rows multiplied by its own expert. Formats are bitnet, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0.
  moe_grouped_qswiglu:
    family: moe
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: qgemm_glu with each block of rows multiplied by its own expert. Formats are bitnet, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0.
  prepare:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Rearranges R rows of canonical bytes, losslessly, into their place in the prepared weights. Formats are bitnet, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0.
  qgemm:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: y = activation(x[:, perm] * transpose(w) + bias) + residual. Prepared weights are the fast ones. Formats are bitnet, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0.
  qgemv:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Another name for qgemm.
  qgemm_glu:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: A gated linear unit of qgemm's unrounded sums. The gate's rows come first in w, then the up rows. Formats are bitnet, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0.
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
    notes: qgemm of one x by two or three matrices, such as Q, K and V. Those in the first one's format share a launch. Formats are bitnet, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0.
  qgemm_select:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: The top_k best scores of each row, best first, without storing the logits x * transpose(w) + bias. A score is logit / temperature, plus Gumbel noise if asked, which makes the best one a draw from the softmax. Ties go to the lower index, and a place with no finite score gets index -1. Formats are bitnet, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0.
  quantize:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Encodes a dense matrix as canonical bytes. NaN and infinity are faults. Formats are bitnet, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0.
  quantized_embedding:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: out = scale * table[ids] + add, rounded once. An id outside the table is padding, and reads as zeros. Formats are bitnet, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0.
  unprepare:
    family: quantization
    status: implemented
    path: plugins/sdk
    bindings:
      c: core/include/quixicore/quixicore.h
    tests: tests/operations
    benchmark: bench
    notes: Recovers R rows of canonical bytes from prepared weights. Formats are bitnet, e5m2, fp4_e2m1, fp8_block, fp8_e4m3, fp8_raw, hqq, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, kU4, kU4B8, mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8, nvfp4, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0.
notes: Only the entries under operations are claims. A family with any kernel is listed as partial.
