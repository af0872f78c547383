schema_version: 1
name: q5_0
version: 0.1.0
description: 5-bit integers with a scale for every 32.
family: quantization
library: libqc_q5_0.so
abi: 1
formats:
  q5_0:
    block_length: 32
    block_bytes: 22
    gguf_type: 6
    group: gguf
    layout: f16 d, then the top bits and the low 4 bits of 32 codes q. w = d * (q - 16)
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
