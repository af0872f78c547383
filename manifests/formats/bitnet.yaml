schema_version: 2
name: bitnet
version: 0.2.0
description: Ternary weights with one scale for every 32.
family: quantization
library: libqc_bitnet.so
abi: 1
formats:
  bitnet:
    block_length: 32
    block_bytes: 10
    group: bitnet
    layout: f16 scale d, then 32 codes q of 2 bits. w = d * (q - 1)
sdk_kernels: all
kernels:
  - {operation: qgemm_int, devices: [cpu, cuda]}
