schema_version: 2
name: q5_0
version: 0.2.0
description: 5-bit integers with a scale for every 32.
family: quantization
library: libqc_q5_0.so
abi: 1
formats:
  q5_0:
    block_length: 32
    block_bytes: 22
    gguf_type: 6
    group: gguf
    layout: f16 d, then the top bits and the low 4 bits of 32 codes q. w = d * (q - 16)
sdk_kernels: all
