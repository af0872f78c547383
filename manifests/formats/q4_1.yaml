schema_version: 2
name: q4_1
version: 0.2.0
description: 4-bit integers with a scale and an offset for every 32.
family: quantization
library: libqc_q4_1.so
abi: 1
formats:
  q4_1:
    block_length: 32
    block_bytes: 20
    gguf_type: 3
    group: gguf
    layout: f16 d and m, then 32 codes q of 4 bits. w = d * q + m
sdk_kernels: all
