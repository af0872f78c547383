schema_version: 2
name: e5m2
version: 0.2.0
description: 8-bit E5M2 floats with a scale for every 32.
family: quantization
library: libqc_e5m2.so
abi: 1
formats:
  e5m2:
    block_length: 32
    block_bytes: 34
    group: fp8
    layout: f16 d, then 32 E5M2 codes q. w = d * q
sdk_kernels: all
