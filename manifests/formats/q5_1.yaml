schema_version: 2
name: q5_1
version: 0.2.0
description: 5-bit integers with a scale and an offset for every 32.
family: quantization
library: libqc_q5_1.so
abi: 1
formats:
  q5_1:
    block_length: 32
    block_bytes: 24
    gguf_type: 7
    group: gguf
    layout: f16 d and m, then the top bits and the low 4 bits of 32 codes q. w = d * q + m
sdk_kernels: all
