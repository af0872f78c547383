schema_version: 2
name: affine3
version: 0.2.0
description: 3-bit integers with a scale and offset for every 64.
family: quantization
library: libqc_affine3.so
abi: 1
formats:
  affine3:
    block_length: 64
    block_bytes: 28
    group: integer
    layout: f16 scale d and offset m, then 64 codes q of 3 bits, back to back from the low bits. w = d * q + m
    example:
      block: 0040004288c6fad1 581f1aeb23637d44 ac8f68f5118d3ea2 b14734d6
      weights: [3, 5, 7, 9, 11, 13, 15, 17, 5, 7, 9, 11]
sdk_kernels: all
