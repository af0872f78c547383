schema_version: 1
name: q4_0
version: 0.1.0
description: 4-bit integers with one scale for every 32.
family: quantization
library: libqc_q4_0.so
abi: 1
formats:
  q4_0:
    block_length: 32
    block_bytes: 18
    gguf_type: 2
    group: gguf
    layout: f16 scale d, then 32 codes q of 4 bits. w = d * (q - 8)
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
