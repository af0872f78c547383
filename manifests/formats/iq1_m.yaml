schema_version: 2
name: iq1_m
version: 0.2.0
description: A lattice of 2048 rows of 8 ternary weights, with a shift for every 8 and a 3-bit scale for every 16.
family: quantization
library: libqc_iq1_m.so
abi: 1
formats:
  iq1_m:
    block_length: 256
    block_bytes: 56
    gguf_type: 29
    group: gguf
    layout: The low bytes of 32 rows i, their high bits and shifts of 1/8 up or down, then 16 scales sc among the bits of f16 d. w = d * (2 * sc + 1) * (lattice[i] + shift)
sdk_kernels: {without: [put_codes]}
