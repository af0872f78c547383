schema_version: 2
name: q2_K
version: 0.2.0
description: 2-bit integers with a 4-bit scale and minimum for every 16.
family: quantization
library: libqc_q2_K.so
abi: 1
formats:
  q2_K:
    block_length: 256
    block_bytes: 84
    gguf_type: 10
    group: gguf
    layout: 16 scales sc and minimums mn of 4 bits, 256 codes q of 2 bits, then f16 d and dmin. w = d * sc * q - dmin * mn
sdk_kernels: all
