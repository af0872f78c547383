schema_version: 2
name: fp8_f32
version: 0.2.0
description: 8-bit floats with an f32 scale for every 32.
family: quantization
library: libqc_fp8_f32.so
abi: 1
formats:
  fp8_f32:
    block_length: 32
    block_bytes: 36
    group: fp8
    layout: f32 scale d, then 32 E4M3 codes q. w = d * q
    example:
      block: 00000040 0038b8407e300000 0000000000000000 0000000000000000 0000000000000000
      weights: [0, 2, -2, 4, 896, 1]
sdk_kernels: all
