schema_version: 2
name: mxfp8
version: 0.2.0
description: 8-bit E4M3 floats with a power of two for every 32.
family: quantization
library: libqc_mxfp8.so
abi: 1
formats:
  mxfp8:
    block_length: 32
    block_bytes: 33
    group: mx
    layout: A byte e, then 32 E4M3 codes q. w = 2^(e - 127) * q
sdk_kernels: all
