schema_version: 2
name: nvfp4_gguf
version: 0.2.0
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
sdk_kernels: all
