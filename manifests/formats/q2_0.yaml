schema_version: 2
name: q2_0
version: 0.2.0
description: 2-bit integers with a scale for every 64.
family: quantization
library: libqc_q2_0.so
abi: 1
formats:
  q2_0:
    block_length: 64
    block_bytes: 18
    gguf_type: 42
    group: gguf
    layout: f16 d, then 64 codes q of 2 bits. w = d * (q - 1)
sdk_kernels: all
