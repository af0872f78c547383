schema_version: 1
name: acme
version: 2.0.1
description: A stranger's operations.
family: acme
library: acme.so
abi: 1
operations:
  acme_scale:
    description: y = factor * x
    dims: {N: bound}
    attributes:
      factor: {type: float, default: 1, at: run}
    tensors:
      x: {dtype: f32, shape: [N]}
      y: {dtype: f32, shape: [N], access: out, may_alias: [x]}
  acme_square_scale:
    description: y = factor * factor * x
    dims: {N: bound}
    attributes:
      factor: {type: float, default: 1, at: run}
    tensors:
      x: {dtype: f32, shape: [N]}
      y: {dtype: f32, shape: [N], access: out}
kernels:
  - {operation: acme_scale, devices: [cpu]}
  - {operation: acme_square_scale, devices: [cpu]}
