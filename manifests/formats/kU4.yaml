schema_version: 2
name: kU4
version: 0.2.0
description: 4-bit integers with a scale and a zero point for every 128.
family: quantization
library: libqc_kU4.so
abi: 1
formats:
  kU4:
    block_length: 128
    block_bytes: 68
    group: integer
    layout: f16 scale d and zero point z, then 128 codes q of 4 bits. w = d * (q - z)
sdk_kernels: all
