schema_version: 1
name: q8_0
version: 0.1.0
description: 8-bit integers with one scale for every 32.
family: quantization
library: libqc_q8_0.so
abi: 1
formats:
  q8_0:
    block_length: 32
    block_bytes: 34
    gguf_type: 8
    group: gguf
    layout: f16 scale d, then 32 signed codes q of 8 bits. w = d * q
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
