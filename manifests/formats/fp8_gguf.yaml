schema_version: 2
name: fp8_gguf
version: 0.2.0
description: ggml's F8_E4M3, bare 8-bit floats with at most one scale for the whole matrix.
family: quantization
library: libqc_fp8_gguf.so
abi: 1
formats:
  fp8_gguf:
    block_length: 32
    block_bytes: 32
    gguf_type: 43
    group: gguf
    layout: 32 E4M3 codes q. w = q, times tensor_scale where that is given
    planes:
      tensor_scale: {dtype: f32, shape: [1], optional: true}
sdk_kernels: all
