schema_version: 2
name: iq1_s
version: 0.2.0
description: A lattice of 2048 rows of 8 ternary weights, with a 3-bit scale and a shift for every 32.
family: quantization
library: libqc_iq1_s.so
abi: 1
formats:
  iq1_s:
    block_length: 256
    block_bytes: 50
    gguf_type: 19
    group: gguf
    layout: f16 d, the low bytes of 32 rows i, then 8 words of their high bits, a scale sc and a shift of 1/8 up or down. w = d * (2 * sc + 1) * (lattice[i] + shift)
sdk_kernels: {without: [put_codes]}
