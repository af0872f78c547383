schema_version: 2
name: q4_K
version: 0.2.0
description: 4-bit integers with a 6-bit scale and minimum for every 32.
family: quantization
library: libqc_q4_K.so
abi: 1
formats:
  q4_K:
    block_length: 256
    block_bytes: 144
    gguf_type: 12
    group: gguf
    layout: f16 d and dmin, 8 scales sc and minimums mn of 6 bits, then 256 codes q of 4 bits. w = d * sc * q - dmin * mn
sdk_kernels: all
