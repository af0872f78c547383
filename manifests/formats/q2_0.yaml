schema_version: 1
name: q2_0
version: 0.1.0
description: 2-bit integers with a scale for every 64.
family: quantization
library: libqc_q2_0.so
abi: 1
formats:
  q2_0:
    block_length: 64
    block_bytes: 18
    gguf_type: 42
    group: gguf
    layout: f16 d, then 64 codes q of 2 bits. w = d * (q - 1)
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
