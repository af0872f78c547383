schema_version: 1
name: activations
version: 0.2.0
description: Softmax, GELU and the gated linear units, with their gradients.
family: activations
library: libqc_activations.so
abi: 1
operations:
  softmax:
    description: Over the last axis. A row that is all -inf gives zeros.
    dims: {T: free, D: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
    tensors:
      x: {dtype: dtype, shape: [T, D]}
      y: {dtype: dtype, shape: [T, D], access: out, may_alias: [x], compare: rows}

  softmax_backward:
    description: dx = y * (dy - sum(y * dy)).
    dims: {T: free, D: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
    tensors:
      y: {dtype: dtype, shape: [T, D]}
      dy: {dtype: dtype, shape: [T, D]}
      dx: {dtype: dtype, shape: [T, D], access: out, may_alias: [dy], compare: rows}

  gelu:
    description: y = gelu(x).
    dims: {T: free, D: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      approximate: {type: choice, values: [tanh, erf], default: tanh}
    tensors:
      x: {dtype: dtype, shape: [T, D]}
      y: {dtype: dtype, shape: [T, D], access: out, may_alias: [x]}

  gelu_backward:
    description: dx = dy * gelu'(x).
    dims: {T: free, D: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      approximate: {type: choice, values: [tanh, erf], default: tanh}
    tensors:
      x: {dtype: dtype, shape: [T, D]}
      dy: {dtype: dtype, shape: [T, D]}
      dx: {dtype: dtype, shape: [T, D], access: out, may_alias: [dy]}

  glu:
    description: y = activation(a) * b. The two may be the halves of one tensor.
    dims: {T: free, D: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      mode: {type: choice, values: [swiglu, geglu, geglu_erf, geglu_quick, reglu, swiglu_oai, swiglu_clamp], default: swiglu}
      alpha: {type: float, default: 1.702, description: The slope in swiglu_oai's sigmoid.}
      limit: {type: float, default: 7, min: 0, description: Where swiglu_oai and swiglu_clamp clamp.}
    tensors:
      a: {dtype: dtype, shape: [T, D]}
      b: {dtype: dtype, shape: [T, D]}
      y: {dtype: dtype, shape: [T, D], access: out, may_alias: [a, b]}

  swiglu_oai:
    description: >-
      glu in that mode: y = a' * sigmoid(alpha * a') * (1 + b'), with a' = min(a, limit) and b' = clamp(b, -limit,
      limit).
    dims: {T: free, D: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      alpha: {type: float, default: 1.702, description: The slope in swiglu_oai's sigmoid.}
      limit: {type: float, default: 7, min: 0, description: Where swiglu_oai clamps.}
    tensors:
      a: {dtype: dtype, shape: [T, D]}
      b: {dtype: dtype, shape: [T, D]}
      y: {dtype: dtype, shape: [T, D], access: out, may_alias: [a, b]}

  sigmoid_mul:
    description: y = sigmoid(a) * b.
    dims: {T: free, D: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
    tensors:
      a: {dtype: dtype, shape: [T, D]}
      b: {dtype: dtype, shape: [T, D]}
      y: {dtype: dtype, shape: [T, D], access: out, may_alias: [a, b]}

  glu_backward:
    description: The gradients of glu. They are 0 at reglu's corner, and for an operand at or past its limit.
    dims: {T: free, D: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      mode: {type: choice, values: [swiglu, geglu, geglu_erf, geglu_quick, reglu, swiglu_oai, swiglu_clamp], default: swiglu}
      alpha: {type: float, default: 1.702, description: The slope in swiglu_oai's sigmoid.}
      limit: {type: float, default: 7, min: 0, description: Where swiglu_oai and swiglu_clamp clamp.}
    tensors:
      a: {dtype: dtype, shape: [T, D]}
      b: {dtype: dtype, shape: [T, D]}
      dy: {dtype: dtype, shape: [T, D]}
      da: {dtype: dtype, shape: [T, D], access: out, may_alias: [a]}
      db: {dtype: dtype, shape: [T, D], access: out, may_alias: [b]}

  glu_quant:
    description: glu, and then symmetric act_quant of the unrounded result.
    dims: {T: free, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      mode: {type: choice, values: [swiglu, geglu, geglu_erf, geglu_quick, reglu, swiglu_oai, swiglu_clamp], default: swiglu}
      alpha: {type: float, default: 1.702, description: The slope in swiglu_oai's sigmoid.}
      limit: {type: float, default: 7, min: 0, description: Where swiglu_oai and swiglu_clamp clamp.}
      code_dtype: {type: dtype, values: [i8, e4m3, e5m2], default: i8}
      granularity: {type: choice, values: [token, group, tensor], default: token}
      group_size: {type: int, default: 128, min: 1}
      amax_floor: {type: float, default: 0, min: 0, max: 3.4e38}
      pow2_scale: {type: bool, default: false}
    tensors:
      a: {dtype: dtype, shape: [T, D]}
      b: {dtype: dtype, shape: [T, D]}
      static_scale:
        dtype: f32
        optional: true
        fill: positive
        forms:
          - {shape: [T], when: granularity == 'token'}
          - {shape: [T, D / group_size], when: granularity == 'group'}
          - {shape: [1], when: granularity == 'tensor'}
      codes: {dtype: code_dtype, shape: [T, D], access: out, compare: codes}
      scale:
        dtype: f32
        access: out
        optional: true
        forms:
          - {shape: [T], when: granularity == 'token'}
          - {shape: [T, D / group_size], when: granularity == 'group'}
    rules:
      - {check: granularity != 'group' || D % group_size == 0, message: group_size must divide D}
      - {check: has(scale) != has(static_scale), message: give either scale or static_scale}
      - {check: granularity != 'tensor' || has(static_scale), message: a scale for the whole tensor must be static}
      - {check: "!pow2_scale || !has(static_scale)", message: pow2_scale needs a scale that is not static}
kernels:
  - {operation: softmax, devices: [cpu, cuda]}
  - {operation: softmax_backward, devices: [cpu, cuda]}
  - {operation: gelu, devices: [cpu, cuda]}
  - {operation: gelu_backward, devices: [cpu, cuda]}
  - {operation: glu, devices: [cpu, cuda]}
  - {operation: swiglu_oai, devices: [cpu, cuda]}
  - {operation: sigmoid_mul, devices: [cpu, cuda]}
  - {operation: glu_backward, devices: [cpu, cuda]}
  - {operation: glu_quant, devices: [cpu, cuda]}
