schema_version: 2
name: iq4_xs
version: 0.2.0
description: 4-bit codes of a non-linear table, with a 6-bit scale for every 32.
family: quantization
library: libqc_iq4_xs.so
abi: 1
formats:
  iq4_xs:
    block_length: 256
    block_bytes: 136
    gguf_type: 23
    group: gguf
    layout: f16 d, 8 scales sc of 6 bits, then 256 codes q of 4 bits. w = d * (sc - 32) * table[q]
sdk_kernels: all
