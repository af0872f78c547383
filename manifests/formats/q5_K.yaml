schema_version: 2
name: q5_K
version: 0.2.0
description: 5-bit integers with a 6-bit scale and minimum for every 32.
family: quantization
library: libqc_q5_K.so
abi: 1
formats:
  q5_K:
    block_length: 256
    block_bytes: 176
    gguf_type: 13
    group: gguf
    layout: f16 d and dmin, 8 scales sc and minimums mn of 6 bits, then 256 codes q of 5 bits. w = d * sc * q - dmin * mn
sdk_kernels: all
