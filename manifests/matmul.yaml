schema_version: 1
name: matmul
version: 0.2.0
description: Dense matrix products of 16-bit floats, f32, int8 and fp8.
family: matmul
library: libqc_matmul.so
abi: 1
operations:
  dense_gemm:
    description: y = a * b. Either operand may be a transposed view.
    dims: {M: bound, N: fixed, K: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      variant: {type: choice, values: [auto, tile_sm90, tile_sm80, cublaslt], default: auto}
    tensors:
      a: {dtype: dtype, shape: [M, K], strides: any}
      b: {dtype: dtype, shape: [K, N], strides: any}
      y: {dtype: dtype, shape: [M, N], access: out, compare: rows}

  int8_gemm:
    description: y = a * transpose(b), exact unless a sum leaves 32 bits, when it wraps.
    contract_keys: [int8_matmul]
    dims: {M: bound, N: fixed, K: fixed}
    attributes:
      variant: {type: choice, values: [auto, tile_sm90, tile_sm80], default: auto}
    tensors:
      a: {dtype: i8, shape: [M, K]}
      b: {dtype: i8, shape: [N, K]}
      y: {dtype: i32, shape: [M, N], access: out, compare: bits}

  fp8_scaled_gemm:
    description: y[m, n] = scale_a[m] * scale_b[n] * sum(a[m, k] * b[n, k]). A scale that is left out is 1.
    aliases: [fp8_gemm]
    contract_keys: [fp8fp32_matmul]
    dims: {M: bound, N: fixed, K: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32], description: Of y.}
      variant: {type: choice, values: [auto, tile_sm90, tile_sm80, cublaslt], default: auto}
    tensors:
      a: {dtype: e4m3, shape: [M, K], fill: finite}
      b: {dtype: e4m3, shape: [N, K], fill: finite}
      scale_a: {dtype: f32, optional: true, fill: positive, forms: [{shape: [M]}, {shape: [1]}]}
      scale_b: {dtype: f32, optional: true, fill: positive, forms: [{shape: [N]}, {shape: [1]}]}
      y: {dtype: dtype, shape: [M, N], access: out, compare: rows}

  linear_epilogue:
    description: y = activation(x * transpose(w) + bias).
    contract_keys: [decode_linear_epilogue]
    dims: {M: bound, N: fixed, K: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      activation: {type: choice, values: [none, gelu_tanh, gelu_erf], default: none}
      variant: {type: choice, values: [auto, tile_sm90, tile_sm80, cublaslt], default: auto}
    tensors:
      x: {dtype: dtype, shape: [M, K]}
      w: {dtype: dtype, shape: [N, K]}
      bias: {dtype: dtype, shape: [N], optional: true}
      y: {dtype: dtype, shape: [M, N], access: out, compare: rows}

  gemm_gate_residual:
    description: y = (x * transpose(w) + bias) * gate + residual.
    dims: {M: bound, N: fixed, K: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      variant: {type: choice, values: [auto, tile_sm90, tile_sm80], default: auto}
    tensors:
      x: {dtype: dtype, shape: [M, K]}
      w: {dtype: dtype, shape: [N, K]}
      bias: {dtype: dtype, shape: [N], optional: true}
      gate: {dtype: dtype, shape: [N]}
      residual: {dtype: dtype, shape: [M, N]}
      y: {dtype: dtype, shape: [M, N], access: out, may_alias: [residual], compare: rows}

  complex_gemm:
    description: y = a * b, where plane 0 of each holds the real parts and plane 1 the imaginary.
    dims: {M: bound, N: fixed, K: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      variant: {type: choice, values: [auto, tile_sm90, tile_sm80], default: auto}
    tensors:
      a: {dtype: dtype, shape: [2, M, K]}
      b: {dtype: dtype, shape: [2, K, N]}
      y: {dtype: dtype, shape: [2, M, N], access: out, compare: rows}
kernels:
  - {operation: dense_gemm, devices: [cpu, cuda]}
  - {operation: int8_gemm, devices: [cpu, cuda]}
  - {operation: fp8_scaled_gemm, devices: [cpu, cuda]}
  - {operation: linear_epilogue, devices: [cpu, cuda]}
  - {operation: gemm_gate_residual, devices: [cpu, cuda]}
  - {operation: complex_gemm, devices: [cpu, cuda]}
