schema_version: 2
name: u4_g32
version: 0.2.0
description: 4-bit integers with a scale and a zero point for every 32.
family: quantization
library: libqc_u4_g32.so
abi: 1
formats:
  u4_g32:
    block_length: 32
    block_bytes: 20
    group: integer
    layout: f16 scale d and zero point z, then 32 codes q of 4 bits. w = d * (q - z)
    example:
      block: 0040 0042 f0e1d2c3b4a59687 78695a4b3c2d1e0f
      weights: [-6, -4, -2, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 24, 22]
sdk_kernels: all
