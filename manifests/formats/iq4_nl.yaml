schema_version: 2
name: iq4_nl
version: 0.2.0
description: 4-bit codes of a non-linear table, with a scale for every 32.
family: quantization
library: libqc_iq4_nl.so
abi: 1
formats:
  iq4_nl:
    block_length: 32
    block_bytes: 18
    gguf_type: 20
    group: gguf
    layout: f16 d, then 32 codes q of 4 bits. w = d * table[q]
sdk_kernels: all
