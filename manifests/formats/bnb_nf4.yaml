schema_version: 2
name: bnb_nf4
version: 0.2.0
description: 4-bit codes of bitsandbytes' NF4 table, with an f32 scale for every 64.
family: quantization
library: libqc_bnb_nf4.so
abi: 1
formats:
  bnb_nf4:
    block_length: 64
    block_bytes: 36
    group: checkpoint_schemes
    layout: f32 d, then 64 codes q of 4 bits, the low half of a byte first. w = d * table[q], which ascends
    example:
      block: 0000004010325476 98badcfe21436587 a9cbed0f32547698 badcfe10436587a9 cbed0f21
      weights: [-2, -1.3924, -1.0501, -0.78983, -0.56888, -0.36955, -0.1821, 0, 0.15916, 0.32186, 0.49222, 0.67583, 0.88142, 1.1252, 1.4459, 2]
sdk_kernels: all
