schema_version: 1
name: optimizers
version: 0.2.0
description: AdamW.
family: optimizers
library: libqc_optimizers.so
abi: 1
operations:
  adamw:
    description: >-
      One step on flat tensors, in place. m and v become running means of grad and of its square, and with their bias
      corrected, param -= lr * (m / (sqrt(v) + eps) + weight_decay * param).
    dims: {N: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      lr: {type: float, min: 0, tensor: {dtype: f32, shape: [1]}}
      step: {type: int, min: 1, tensor: {dtype: i32, shape: [1]}, description: 1 for the first.}
      beta1: {type: float, default: 0.9, min: 0, max: 1, at: run}
      beta2: {type: float, default: 0.999, min: 0, max: 1, at: run}
      eps: {type: float, default: 1e-8, min: 0, at: run}
      weight_decay: {type: float, default: 0, min: 0, at: run}
    tensors:
      param: {dtype: dtype, shape: [N], access: inout}
      grad: {dtype: dtype, shape: [N]}
      m: {dtype: f32, shape: [N], access: inout}
      v: {dtype: f32, shape: [N], access: inout, fill: positive, if_bad: spreads}
kernels:
  - {operation: adamw, devices: [cpu, cuda]}
