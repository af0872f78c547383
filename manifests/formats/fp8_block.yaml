schema_version: 1
name: fp8_block
version: 0.1.0
description: 8-bit floats with one scale for each tile of 128 x 128, repeated in every block.
family: quantization
library: libqc_fp8_block.so
abi: 1
formats:
  fp8_block:
    block_length: 128
    block_bytes: 130
    group: fp8
    layout: f16 d, then 128 E4M3 codes q. w = d * q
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
