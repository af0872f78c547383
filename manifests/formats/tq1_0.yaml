schema_version: 1
name: tq1_0
version: 0.1.0
description: Ternary weights, five in a byte, with a scale for every 256.
family: quantization
library: libqc_tq1_0.so
abi: 1
formats:
  tq1_0:
    block_length: 256
    block_bytes: 54
    gguf_type: 34
    group: gguf
    layout: 256 base-3 digits q in 52 bytes, then f16 d. w = d * (q - 1)
kernels:
  - {operation: quantize, devices: [cpu, cuda]}
  - {operation: put_codes, devices: [cpu]}
  - {operation: dequantize, devices: [cpu, cuda]}
  - {operation: quantized_embedding, devices: [cpu, cuda]}
  - {operation: prepare, devices: [cpu, cuda]}
  - {operation: unprepare, devices: [cpu, cuda]}
  - {operation: qgemm, devices: [cpu, cuda]}
  - {operation: qgemm_glu, devices: [cpu, cuda]}
  - {operation: qgemm_multi, devices: [cpu, cuda]}
  - {operation: qgemm_select, devices: [cpu, cuda]}
  - {operation: moe_grouped_qgemm, devices: [cpu, cuda]}
  - {operation: moe_grouped_qswiglu, devices: [cpu, cuda]}
