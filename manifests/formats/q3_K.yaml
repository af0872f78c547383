schema_version: 2
name: q3_K
version: 0.2.0
description: 3-bit integers with a 6-bit scale for every 16.
family: quantization
library: libqc_q3_K.so
abi: 1
formats:
  q3_K:
    block_length: 256
    block_bytes: 110
    gguf_type: 11
    group: gguf
    layout: 256 codes q of 3 bits, 16 scales sc of 6 bits, then f16 d. w = d * (sc - 32) * (q - 4)
sdk_kernels: all
