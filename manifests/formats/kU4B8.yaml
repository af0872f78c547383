schema_version: 2
name: kU4B8
version: 0.2.0
description: 4-bit integers with one scale for every 128.
family: quantization
library: libqc_kU4B8.so
abi: 1
formats:
  kU4B8:
    block_length: 128
    block_bytes: 66
    group: integer
    layout: f16 scale d, then 128 codes q of 4 bits. w = d * (q - 8)
sdk_kernels: all
