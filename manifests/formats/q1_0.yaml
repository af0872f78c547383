schema_version: 1
name: q1_0
version: 0.1.0
description: 1-bit signs with a scale for every 128.
family: quantization
library: libqc_q1_0.so
abi: 1
formats:
  q1_0:
    block_length: 128
    block_bytes: 18
    gguf_type: 41
    group: gguf
    layout: f16 d, then 128 codes q of 1 bit. w = d * (2 * q - 1)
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
