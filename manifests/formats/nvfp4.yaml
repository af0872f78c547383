schema_version: 2
name: nvfp4
version: 0.2.0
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
sdk_kernels: all
