schema_version: 2
name: mxfp4
version: 0.2.0
description: 4-bit E2M1 floats with a power of two for every 32.
family: quantization
library: libqc_mxfp4.so
abi: 1
formats:
  mxfp4:
    block_length: 32
    block_bytes: 17
    gguf_type: 39
    group: mx
    layout: A byte e, then 32 E2M1 codes q. w = 2^(e - 127) * q
sdk_kernels: all
