schema_version: 2
name: u4_f32
version: 0.2.0
description: 4-bit integers with an f32 scale and zero point for every 32.
family: quantization
library: libqc_u4_f32.so
abi: 1
formats:
  u4_f32:
    block_length: 32
    block_bytes: 24
    group: integer
    layout: f32 scale d and zero point z, then 32 codes q of 4 bits. w = d * (q - z)
    example:
      block: 00000040 00004040 f0e1d2c3b4a59687 78695a4b3c2d1e0f
      weights: [-6, -4, -2, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 24, 22]
sdk_kernels: all
