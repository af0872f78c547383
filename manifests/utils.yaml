schema_version: 1
name: utils
version: 0.2.0
description: Cross-entropy with its gradient, dropout, the L2 norm and the Hadamard transform.
family: utils
library: libqc_utils.so
abi: 1
operations:
  cross_entropy:
    description: >-
      For each row z of the logits, loss = lse - (1 - label_smoothing) * z[target] - label_smoothing * mean(z) + z_loss
      * lse * lse. A row that is ignored gives 0 in both outputs.
    dims: {T: free, V: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      ignore_index: {type: int, default: -100}
      label_smoothing: {type: float, default: 0, min: 0, max: 1}
      z_loss: {type: float, default: 0, min: 0}
      softcap: {type: float, default: 0, min: 0, description: "If positive, z is softcap * tanh(logits / softcap)."}
    tensors:
      logits: {dtype: dtype, shape: [T, V]}
      target: {dtype: [i32, i64], shape: [T], fill: index, limit: V}
      loss: {dtype: f32, shape: [T], access: out}
      lse: {dtype: f32, shape: [T], access: out, optional: true}

  cross_entropy_backward:
    description: The gradient of cross_entropy with the same attributes. A row that is ignored gives zeros.
    dims: {T: free, V: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      ignore_index: {type: int, default: -100}
      label_smoothing: {type: float, default: 0, min: 0, max: 1}
      z_loss: {type: float, default: 0, min: 0}
      softcap: {type: float, default: 0, min: 0}
    tensors:
      logits: {dtype: dtype, shape: [T, V]}
      target: {dtype: [i32, i64], shape: [T], fill: index, limit: V}
      lse: {dtype: f32, shape: [T]}
      dloss: {dtype: f32, shape: [T]}
      dlogits: {dtype: dtype, shape: [T, V], access: out, may_alias: [logits]}

  dropout:
    description: >-
      An element becomes x / (1 - p) if the random number of its flat index is at least p, and else 0. The backward pass
      is the same call on dy.
    dims: {T: free, D: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      p: {type: float, min: 0, max: 1}
      seed: {type: int, default: 0, min: 0, max: 4294967295, tensor: {dtype: u32, shape: [1]}}
    tensors:
      x: {dtype: dtype, shape: [T, D]}
      y: {dtype: dtype, shape: [T, D], access: out, may_alias: [x], compare: bits}

  l2_normalize:
    description: y = x / sqrt(sum(x^2) + eps), over the last axis.
    dims: {T: free, D: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      eps: {type: float, default: 1e-6, min: 0}
    tensors:
      x: {dtype: dtype, shape: [T, D]}
      y: {dtype: dtype, shape: [T, D], access: out, may_alias: [x], compare: rows}

  hadamard:
    description: >-
      y[i] = scale * sum((-1)^popcount(i & j) * x[j]), where D is a power of two. At the default scale the two
      directions undo each other.
    dims: {T: free, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      scale: {type: float, optional: true, description: "By default, 1 / sqrt(D)."}
      inverse: {type: bool, default: false, description: The signs multiply y in place of x.}
    tensors:
      x: {dtype: dtype, shape: [T, D]}
      signs: {dtype: f32, shape: [D], optional: true}
      y: {dtype: dtype, shape: [T, D], access: out, may_alias: [x], compare: rows}
    rules:
      - {check: D <= 8192, message: D is at most 8192}
kernels:
  - {operation: cross_entropy, devices: [cpu, cuda]}
  - {operation: cross_entropy_backward, devices: [cpu, cuda]}
  - {operation: dropout, devices: [cpu, cuda]}
  - {operation: l2_normalize, devices: [cpu, cuda]}
  - {operation: hadamard, devices: [cpu, cuda]}
