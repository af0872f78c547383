schema_version: 1
name: fp4_e2m1
version: 0.1.0
description: 4-bit floats with a scale for every 32.
family: quantization
library: libqc_fp4_e2m1.so
abi: 1
formats:
  fp4_e2m1:
    block_length: 32
    block_bytes: 18
    group: fp4
    layout: f16 d, then 32 E2M1 codes q. w = d * q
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
