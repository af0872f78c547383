schema_version: 2
name: q8_0
version: 0.2.0
description: 8-bit integers with one scale for every 32.
family: quantization
library: libqc_q8_0.so
abi: 1
formats:
  q8_0:
    block_length: 32
    block_bytes: 34
    gguf_type: 8
    group: gguf
    layout: f16 scale d, then 32 signed codes q of 8 bits. w = d * q
sdk_kernels: all
