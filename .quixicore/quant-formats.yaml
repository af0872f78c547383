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
    notes: q4_0, q4_K, q6_K, q8_0.
  mx:
    status: planned
  fp8:
    status: partial
    notes: fp8_raw.
  fp4:
    status: planned
  bitnet:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_glu
      - qgemm_int
      - qgemm_multi
      - qgemm_select
      - quantize
      - unprepare
    notes: Ternary weights with one scale for every 32.
  integer:
    status: partial
    notes: hqq, kU4, kU4B8.
  checkpoint_schemes:
    status: planned
  turboquant:
    status: planned
  fp8_raw:
    status: implemented
    block_size: 128
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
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
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - unprepare
    notes: 4-bit integers with a scale and a zero point for every 64.
  kU4:
    status: implemented
    block_size: 128
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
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
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - unprepare
    notes: 4-bit integers with one scale for every 128.
  q4_0:
    status: implemented
    block_size: 32
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - unprepare
    notes: 4-bit integers with one scale for every 32.
  q4_K:
    status: implemented
    block_size: 256
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - unprepare
    notes: 4-bit integers with a 6-bit scale and minimum for every 32.
  q6_K:
    status: implemented
    block_size: 256
    layouts:
      - canonical
      - prepared
    operations:
      - dequantize
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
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
      - moe_grouped_qgemm
      - moe_grouped_qswiglu
      - prepare
      - qgemm
      - qgemm_glu
      - qgemm_multi
      - qgemm_select
      - quantize
      - unprepare
    notes: 8-bit integers with one scale for every 32.
