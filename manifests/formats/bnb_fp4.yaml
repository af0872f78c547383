schema_version: 2
name: bnb_fp4
version: 0.2.0
description: 4-bit codes of bitsandbytes' FP4 table, with an f32 scale for every 64.
family: quantization
library: libqc_bnb_fp4.so
abi: 1
formats:
  bnb_fp4:
    block_length: 64
    block_bytes: 36
    group: checkpoint_schemes
    layout: f32 d, then 64 codes q of 4 bits, the low half of a byte first. w = d * table[q], which ascends
    example:
      block: 0000004010325476 98badcfe21436587 a9cbed0f32547698 badcfe10436587a9 cbed0f21
      weights: [-2, -1.3333, -1, -0.66667, -0.5, -0.33333, -0.010417, 0, 0, 0.010417, 0.33333, 0.5, 0.66667, 1, 1.3333, 2]
sdk_kernels: all
