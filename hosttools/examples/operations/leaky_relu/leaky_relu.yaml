schema_version: 1
name: leaky_relu
version: 0.1.0
description: An example of a plugin that adds an operation.
family: activations
library: libqc_leaky_relu.so
abi: 1
operations:
  leaky_relu:
    description: y = x where it is positive, and else slope * x.
    dims: {N: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      slope: {type: float, default: 0.01, at: run}
    tensors:
      x: {dtype: dtype, shape: [N]}
      y: {dtype: dtype, shape: [N], access: out, may_alias: [x]}
kernels:
  - {operation: leaky_relu, devices: [cpu, cuda]}
