schema_version: 2
name: iq2_xs
version: 0.2.0
description: A lattice of 512 rows of 8 weights, with signs and a 4-bit scale for every 16.
family: quantization
library: libqc_iq2_xs.so
abi: 1
formats:
  iq2_xs:
    block_length: 256
    block_bytes: 74
    gguf_type: 17
    group: gguf
    layout: f16 d, 32 words of a row i and 7 signs s, then 16 scales sc. w = d * (2 * sc + 1) / 8 * lattice[i] * s
sdk_kernels: {without: [put_codes]}
