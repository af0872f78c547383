schema_version: 2
name: fp8_block
version: 0.2.0
description: 8-bit floats with one scale for each tile of 128 x 128, repeated in every block.
family: quantization
library: libqc_fp8_block.so
abi: 1
formats:
  fp8_block:
    block_length: 128
    block_bytes: 130
    group: fp8
    layout: f16 d, then 128 E4M3 codes q. w = d * q
sdk_kernels: all
