# Generated from manifests/ by `quixi coverage --write .quixicore`.
schema_version: 0.1
backend: cuda
status_values:
  - implemented
  - partial
  - experimental
  - planned
  - unsupported
formats:
  gguf:
    status: partial
    notes: fp8_gguf, iq1_m, iq1_s, iq2_s, iq2_xs, iq2_xxs, iq3_s, iq3_xxs, iq4_nl, iq4_xs, nvfp4_gguf, q1_0, q2_0, q2_K, q3_K, q4_0, q4_1, q4_K, q5_0, q5_1, q5_K, q6_K, q8_0, tq1_0, tq2_0.
  mx:
    status: partial
    notes: mxfp4, mxfp6_e2m3, mxfp6_e3m2, mxfp8.
  fp8:
    status: partial
    notes: e5m2, fp8_block, fp8_e4m3, fp8_f32, fp8_raw.
  fp4:
    status: partial
    notes: fp4_e2m1, nvfp4.
  bitnet:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_int
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: Ternary weights with one scale for every 32.
  integer:
    status: partial
    notes: affine3, affine6, affine8_f32, hqq, kU4, kU4B8, u2_g32, u3_g128, u4_f32, u4_g32, u8_f32.
  checkpoint_schemes:
    status: partial
    notes: bnb_fp4, bnb_nf4.
  turboquant:
    status: planned
  affine3:
    status: implemented
    block_size: 64
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 3-bit integers with a scale and offset for every 64.
  affine6:
    status: implemented
    block_size: 64
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 6-bit integers with a scale and offset for every 64.
  affine8_f32:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 8-bit integers with an f32 scale and offset for every 32.
  bnb_fp4:
    status: implemented
    block_size: 64
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 4-bit codes of bitsandbytes' FP4 table, with an f32 scale for every 64.
  bnb_nf4:
    status: implemented
    block_size: 64
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 4-bit codes of bitsandbytes' NF4 table, with an f32 scale for every 64.
  e5m2:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 8-bit E5M2 floats with a scale for every 32.
  fp4_e2m1:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 4-bit floats with a scale for every 32.
  fp8_block:
    status: implemented
    block_size: 128
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 8-bit floats with one scale for each tile of 128 x 128, repeated in every block.
  fp8_e4m3:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 8-bit E4M3 floats with a scale for every 32.
  fp8_f32:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 8-bit floats with an f32 scale for every 32.
  fp8_gguf:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: ggml's F8_E4M3, bare 8-bit floats with at most one scale for the whole matrix.
  fp8_raw:
    status: implemented
    block_size: 128
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 8-bit floats with one scale for each tile of 128 x 128.
  hqq:
    status: implemented
    block_size: 64
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 4-bit integers with a scale and a zero point for every 64.
  iq1_m:
    status: implemented
    block_size: 256
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: A lattice of 2048 rows of 8 ternary weights, with a shift for every 8 and a 3-bit scale for every 16.
  iq1_s:
    status: implemented
    block_size: 256
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: A lattice of 2048 rows of 8 ternary weights, with a 3-bit scale and a shift for every 32.
  iq2_s:
    status: implemented
    block_size: 256
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: A lattice of 1024 rows of 8 weights, with signs and a 4-bit scale for every 16.
  iq2_xs:
    status: implemented
    block_size: 256
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: A lattice of 512 rows of 8 weights, with signs and a 4-bit scale for every 16.
  iq2_xxs:
    status: implemented
    block_size: 256
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: A lattice of 256 rows of 8 weights, with signs and a 4-bit scale for every 32.
  iq3_s:
    status: implemented
    block_size: 256
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: A lattice of 512 rows of 4 weights, with signs and a 4-bit scale for every 32.
  iq3_xxs:
    status: implemented
    block_size: 256
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: A lattice of 256 rows of 4 weights, with signs and a 4-bit scale for every 32.
  iq4_nl:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 4-bit codes of a non-linear table, with a scale for every 32.
  iq4_xs:
    status: implemented
    block_size: 256
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 4-bit codes of a non-linear table, with a 6-bit scale for every 32.
  kU4:
    status: implemented
    block_size: 128
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 4-bit integers with a scale and a zero point for every 128.
  kU4B8:
    status: implemented
    block_size: 128
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 4-bit integers with one scale for every 128.
  mxfp4:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 4-bit E2M1 floats with a power of two for every 32.
  mxfp6_e2m3:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 6-bit E2M3 floats with a power of two for every 32.
  mxfp6_e3m2:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 6-bit E3M2 floats with a power of two for every 32.
  mxfp8:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 8-bit E4M3 floats with a power of two for every 32.
  nvfp4:
    status: implemented
    block_size: 16
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 4-bit floats with an 8-bit float scale for every 16.
  nvfp4_gguf:
    status: implemented
    block_size: 64
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 4-bit floats with an 8-bit float scale for every 16, in ggml's blocks of 64.
  q1_0:
    status: implemented
    block_size: 128
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 1-bit signs with a scale for every 128.
  q2_0:
    status: implemented
    block_size: 64
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 2-bit integers with a scale for every 64.
  q2_K:
    status: implemented
    block_size: 256
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 2-bit integers with a 4-bit scale and minimum for every 16.
  q3_K:
    status: implemented
    block_size: 256
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 3-bit integers with a 6-bit scale for every 16.
  q4_0:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 4-bit integers with one scale for every 32.
  q4_1:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 4-bit integers with a scale and an offset for every 32.
  q4_K:
    status: implemented
    block_size: 256
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 4-bit integers with a 6-bit scale and minimum for every 32.
  q5_0:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 5-bit integers with a scale for every 32.
  q5_1:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 5-bit integers with a scale and an offset for every 32.
  q5_K:
    status: implemented
    block_size: 256
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 5-bit integers with a 6-bit scale and minimum for every 32.
  q6_K:
    status: implemented
    block_size: 256
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 6-bit integers with an 8-bit scale for every 16.
  q8_0:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 8-bit integers with one scale for every 32.
  tq1_0:
    status: implemented
    block_size: 256
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: Ternary weights, five in a byte, with a scale for every 256.
  tq2_0:
    status: implemented
    block_size: 256
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: Ternary weights in 2 bits, with a scale for every 256.
  u2_g32:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 2-bit integers with a scale and zero point for every 32.
  u3_g128:
    status: implemented
    block_size: 128
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 3-bit integers with a scale and zero point for every 128.
  u4_f32:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 4-bit integers with an f32 scale and zero point for every 32.
  u4_g32:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 4-bit integers with a scale and a zero point for every 32.
  u8_f32:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_choices_qgemm
      - moe_choices_qglu
      - moe_grouped_qgate_up
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_gate_up
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - quantized_embedding
      - unprepare
    notes: 8-bit integers with an f32 scale and zero point for every 32.
