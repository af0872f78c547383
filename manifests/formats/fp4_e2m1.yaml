schema_version: 2
name: fp4_e2m1
version: 0.2.0
description: 4-bit floats with a scale for every 32.
family: quantization
library: libqc_fp4_e2m1.so
abi: 1
formats:
  fp4_e2m1:
    block_length: 32
    block_bytes: 18
    group: fp4
    layout: f16 d, then 32 E2M1 codes q. w = d * q
sdk_kernels: all
