schema_version: 2
name: sparse24
version: 0.1.0
description: Two 8-bit weights of every four, with a scale for every 2 x 16.
family: quantization
library: libqc_sparse24.so
abi: 1
formats:
  sparse24:
    block_rows: 2
    block_length: 16
    block_bytes: 22
    layout: f16 d, 16 signed bytes q, then 16 positions p of 2 bits. Weight 4 * (i / 2) + p[i] is d * q[i], and the others are 0
    example:
      block: 0038 02fc0608 000000000000000000000000 d8444444
      weights: [1, 0, -2, 0, 0, 3, 0, 4]
sdk_kernels: {without: [put_codes]}
kernels:
  - {operation: sparse_gemv, devices: [cpu, cuda]}
operations:
  sparse_gemv:
    description: y = w * x in f32, from canonical bytes, without multiplying by the zeros.
    dims: {N: free, K: free}
    attributes:
      format: {type: format}
    weights:
      w: {format: format, shape: [N, K], layout: canonical}
    tensors:
      x: {dtype: f32, shape: [K]}
      y: {dtype: f32, shape: [N], access: out, compare: rows}
