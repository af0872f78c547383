schema_version: 1
name: nvfp4_gguf
version: 0.1.0
description: 4-bit floats with an 8-bit float scale for every 16, in ggml's blocks of 64.
family: quantization
library: libqc_nvfp4_gguf.so
abi: 1
formats:
  nvfp4_gguf:
    block_length: 64
    block_bytes: 36
    gguf_type: 40
    group: gguf
    layout: 4 E4M3 scales sc, then 64 E2M1 codes q. w = sc * q, times tensor_scale where that is given
    planes:
      tensor_scale: {dtype: f32, shape: [1], optional: true}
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
