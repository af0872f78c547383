schema_version: 2
name: iq2_xxs
version: 0.2.0
description: A lattice of 256 rows of 8 weights, with signs and a 4-bit scale for every 32.
family: quantization
library: libqc_iq2_xxs.so
abi: 1
formats:
  iq2_xxs:
    block_length: 256
    block_bytes: 66
    gguf_type: 16
    group: gguf
    layout: f16 d, then for each 32 weights 4 rows i, 4 times 7 signs s and a scale sc. w = d * (2 * sc + 1) / 8 * lattice[i] * s
sdk_kernels: {without: [put_codes]}
