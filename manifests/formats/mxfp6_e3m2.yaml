schema_version: 2
name: mxfp6_e3m2
version: 0.2.0
description: 6-bit E3M2 floats with a power of two for every 32.
family: quantization
library: libqc_mxfp6_e3m2.so
abi: 1
formats:
  mxfp6_e3m2:
    block_length: 32
    block_bytes: 25
    group: mx
    layout: A byte e, then 32 E3M2 codes q. w = 2^(e - 127) * q
sdk_kernels: all
