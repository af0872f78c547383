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
    status: planned
  fp4:
    status: planned
  bitnet:
    status: planned
  integer:
    status: planned
  checkpoint_schemes:
    status: planned
  turboquant:
    status: planned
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
