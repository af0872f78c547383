schema_version: 2
name: iq3_xxs
version: 0.2.0
description: A lattice of 256 rows of 4 weights, with signs and a 4-bit scale for every 32.
family: quantization
library: libqc_iq3_xxs.so
abi: 1
formats:
  iq3_xxs:
    block_length: 256
    block_bytes: 98
    gguf_type: 18
    group: gguf
    layout: f16 d, 64 rows i, then for each 32 weights 4 times 7 signs s and a scale sc. w = d * (2 * sc + 1) / 4 * lattice[i] * s
sdk_kernels: {without: [put_codes]}
