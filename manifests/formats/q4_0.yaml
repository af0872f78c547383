schema_version: 2
name: q4_0
version: 0.2.0
description: 4-bit integers with one scale for every 32.
family: quantization
library: libqc_q4_0.so
abi: 1
formats:
  q4_0:
    block_length: 32
    block_bytes: 18
    gguf_type: 2
    group: gguf
    layout: f16 scale d, then 32 codes q of 4 bits. w = d * (q - 8)
sdk_kernels: all
