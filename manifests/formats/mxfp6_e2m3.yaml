schema_version: 2
name: mxfp6_e2m3
version: 0.2.0
description: 6-bit E2M3 floats with a power of two for every 32.
family: quantization
library: libqc_mxfp6_e2m3.so
abi: 1
formats:
  mxfp6_e2m3:
    block_length: 32
    block_bytes: 25
    group: mx
    layout: A byte e, then 32 E2M3 codes q. w = 2^(e - 127) * q
sdk_kernels: all
