schema_version: 1
name: bitnet
version: 0.1.0
description: Ternary weights with one scale for every 32.
family: quantization
library: libqc_bitnet.so
abi: 1
formats:
  bitnet:
    block_length: 32
    block_bytes: 10
    group: bitnet
    layout: f16 scale d, then 32 codes q of 2 bits. w = d * (q - 1)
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
  - {operation: qgemm_int, devices: [cpu, cuda]}
