schema_version: 2
name: u2_g32
version: 0.2.0
description: 2-bit integers with a scale and zero point for every 32.
family: quantization
library: libqc_u2_g32.so
abi: 1
formats:
  u2_g32:
    block_length: 32
    block_bytes: 12
    group: integer
    layout: f16 scale d and zero point z, then 32 codes q of 2 bits, back to back from the low bits. w = d * (q - z)
    example:
      block: 00400042e4394e93 e4394e93
      weights: [-6, -4, -2, 0, -4, -2, 0, -6, -2, 0, -6, -4]
sdk_kernels: all
