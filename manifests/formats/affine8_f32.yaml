schema_version: 2
name: affine8_f32
version: 0.2.0
description: 8-bit integers with an f32 scale and offset for every 32.
family: quantization
library: libqc_affine8_f32.so
abi: 1
formats:
  affine8_f32:
    block_length: 32
    block_bytes: 40
    group: integer
    layout: f32 scale d and offset m, then 32 codes q of 8 bits. w = d * q + m
    example:
      block: 0000004000004040 0011223344556677 8899aabbccddeeff 1021324354657687 98a9bacbdcedfe0f
      weights: [3, 37, 71, 105, 139, 173, 207, 241, 275, 309, 343, 377]
sdk_kernels: all
