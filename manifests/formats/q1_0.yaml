schema_version: 2
name: q1_0
version: 0.2.0
description: 1-bit signs with a scale for every 128.
family: quantization
library: libqc_q1_0.so
abi: 1
formats:
  q1_0:
    block_length: 128
    block_bytes: 18
    gguf_type: 41
    group: gguf
    layout: f16 d, then 128 codes q of 1 bit. w = d * (2 * q - 1)
sdk_kernels: all
