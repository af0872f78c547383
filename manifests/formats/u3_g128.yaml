schema_version: 2
name: u3_g128
version: 0.2.0
description: 3-bit integers with a scale and zero point for every 128.
family: quantization
library: libqc_u3_g128.so
abi: 1
formats:
  u3_g128:
    block_length: 128
    block_bytes: 52
    group: integer
    layout: f16 scale d and zero point z, then 128 codes q of 3 bits, back to back from the low bits. w = d * (q - z)
    example:
      block: 0040004288c6fad1 581f1aeb23637d44 ac8f68f5118d3ea2 b14734d688c6fad1 581f1aeb23637d44 ac8f68f5118d3ea2 b14734d6
      weights: [-6, -4, -2, 0, 2, 4, 6, 8, -4, -2, 0, 2]
sdk_kernels: all
