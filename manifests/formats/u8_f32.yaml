schema_version: 2
name: u8_f32
version: 0.2.0
description: 8-bit integers with an f32 scale and zero point for every 32.
family: quantization
library: libqc_u8_f32.so
abi: 1
formats:
  u8_f32:
    block_length: 32
    block_bytes: 40
    group: integer
    layout: f32 scale d and zero point z, then 32 codes q of 8 bits. w = d * (q - z)
    example:
      block: 0000004000004040 0011223344556677 8899aabbccddeeff 1021324354657687 98a9bacbdcedfe0f
      weights: [-6, 28, 62, 96, 130, 164, 198, 232, 266, 300, 334, 368]
sdk_kernels: all
