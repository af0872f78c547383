schema_version: 2
name: hqq
version: 0.2.0
description: 4-bit integers with a scale and a zero point for every 64.
family: quantization
library: libqc_hqq.so
abi: 1
formats:
  hqq:
    block_length: 64
    block_bytes: 36
    group: integer
    layout: f16 scale d and zero point z, then 64 codes q of 4 bits. w = d * (q - z)
sdk_kernels: all
