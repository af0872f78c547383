schema_version: 2
name: fp8_e4m3
version: 0.2.0
description: 8-bit E4M3 floats with a scale for every 32.
family: quantization
library: libqc_fp8_e4m3.so
abi: 1
formats:
  fp8_e4m3:
    block_length: 32
    block_bytes: 34
    group: fp8
    layout: f16 d, then 32 E4M3 codes q. w = d * q
sdk_kernels: all
