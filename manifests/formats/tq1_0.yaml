schema_version: 2
name: tq1_0
version: 0.2.0
description: Ternary weights, five in a byte, with a scale for every 256.
family: quantization
library: libqc_tq1_0.so
abi: 1
formats:
  tq1_0:
    block_length: 256
    block_bytes: 54
    gguf_type: 34
    group: gguf
    layout: 256 base-3 digits q in 52 bytes, then f16 d. w = d * (q - 1)
sdk_kernels: all
