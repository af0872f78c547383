schema_version: 2
name: q6_K
version: 0.2.0
description: 6-bit integers with an 8-bit scale for every 16.
family: quantization
library: libqc_q6_K.so
abi: 1
formats:
  q6_K:
    block_length: 256
    block_bytes: 210
    gguf_type: 14
    group: gguf
    layout: 256 codes q as 4 low and 2 high bits, 16 signed scales sc of 8 bits, then f16 d. w = d * sc * (q - 32)
sdk_kernels: all
