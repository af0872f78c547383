schema_version: 1
name: q4_1
version: 0.1.0
description: 4-bit integers with a scale and an offset for every 32.
family: quantization
library: libqc_q4_1.so
abi: 1
formats:
  q4_1:
    block_length: 32
    block_bytes: 20
    gguf_type: 3
    group: gguf
    layout: f16 d and m, then 32 codes q of 4 bits. w = d * q + m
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
