schema_version: 1
name: mxfp8
version: 0.1.0
description: 8-bit E4M3 floats with a power of two for every 32.
family: quantization
library: libqc_mxfp8.so
abi: 1
formats:
  mxfp8:
    block_length: 32
    block_bytes: 33
    group: mx
    layout: A byte e, then 32 E4M3 codes q. w = 2^(e - 127) * q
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
