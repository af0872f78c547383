schema_version: 1
name: kU4B8
version: 0.1.0
description: 4-bit integers with one scale for every 128.
family: quantization
library: libqc_kU4B8.so
abi: 1
formats:
  kU4B8:
    block_length: 128
    block_bytes: 66
    group: integer
    layout: f16 scale d, then 128 codes q of 4 bits. w = d * (q - 8)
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
