schema_version: 1
name: nvfp4
version: 0.1.0
description: 4-bit floats with an 8-bit float scale for every 16.
family: quantization
library: libqc_nvfp4.so
abi: 1
formats:
  nvfp4:
    block_length: 16
    block_bytes: 9
    group: fp4
    layout: An E4M3 scale sc, then 16 E2M1 codes q. w = sc * q, times tensor_scale where that is given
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
