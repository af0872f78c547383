schema_version: 1
name: hqq
version: 0.1.0
description: 4-bit integers with a scale and a zero point for every 64.
family: quantization
library: libqc_hqq.so
abi: 1
formats:
  hqq:
    block_length: 64
    block_bytes: 36
    group: integer
    layout: f16 scale d and zero point z, then 64 codes q of 4 bits. w = d * (q - z)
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
