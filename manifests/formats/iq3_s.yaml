schema_version: 2
name: iq3_s
version: 0.2.0
description: A lattice of 512 rows of 4 weights, with signs and a 4-bit scale for every 32.
family: quantization
library: libqc_iq3_s.so
abi: 1
formats:
  iq3_s:
    block_length: 256
    block_bytes: 110
    gguf_type: 21
    group: gguf
    layout: f16 d, 64 rows i of 9 bits, 256 signs s, then 8 scales sc. w = d * (2 * sc + 1) * lattice[i] * s
sdk_kernels: {without: [put_codes]}
