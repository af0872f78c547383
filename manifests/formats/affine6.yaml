schema_version: 2
name: affine6
version: 0.2.0
description: 6-bit integers with a scale and offset for every 64.
family: quantization
library: libqc_affine6.so
abi: 1
formats:
  affine6:
    block_length: 64
    block_bytes: 52
    group: integer
    layout: f16 scale d and offset m, then 64 codes q of 6 bits, back to back from the low bits. w = d * q + m
    example:
      block: 0040004240a13c54 e68d682bdf7c602c 50a57d64eace782f 1c4c646d60a9be74 ee0f48235d5c68ae 70adff44e24c5827 9e6c6cef
      weights: [3, 13, 23, 33, 43, 53, 63, 73, 83, 93, 103, 113]
sdk_kernels: all
