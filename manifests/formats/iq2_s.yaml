schema_version: 2
name: iq2_s
version: 0.2.0
description: A lattice of 1024 rows of 8 weights, with signs and a 4-bit scale for every 16.
family: quantization
library: libqc_iq2_s.so
abi: 1
formats:
  iq2_s:
    block_length: 256
    block_bytes: 82
    gguf_type: 22
    group: gguf
    layout: f16 d, the low bytes of 32 rows i, 256 signs s, the rows' high bits, then 16 scales sc. w = d * (2 * sc + 1) / 8 * lattice[i] * s
sdk_kernels: {without: [put_codes]}
