schema_version: 2
name: tq2_0
version: 0.2.0
description: Ternary weights in 2 bits, with a scale for every 256.
family: quantization
library: libqc_tq2_0.so
abi: 1
formats:
  tq2_0:
    block_length: 256
    block_bytes: 66
    gguf_type: 35
    group: gguf
    layout: 256 codes q of 2 bits, then f16 d. w = d * (q - 1)
sdk_kernels: all
