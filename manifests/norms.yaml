schema_version: 1
name: norms
version: 0.2.0
description: RMS and layer norms, their epilogues and their gradients.
family: norms
library: libqc_norms.so
abi: 1
operations:
  rms_norm:
    description: >-
      y = h / sqrt(mean(h^2) + eps) * (weight + weight_offset), where h = x + residual is rounded to the dtype and is
      also residual_out.
    dims: {T: free, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      y_dtype: {type: dtype, values: [f16, bf16, f32], default: dtype}
      eps: {type: float, default: 1e-6, min: 0}
      weight_offset: {type: float, default: 0, description: Added to the weight; 1 for Gemma.}
    tensors:
      x: {dtype: dtype, shape: [T, D]}
      weight: {dtype: dtype, shape: [D]}
      residual: {dtype: dtype, shape: [T, D], optional: true}
      y: {dtype: y_dtype, shape: [T, D], access: out, may_alias: [x, residual]}
      residual_out: {dtype: dtype, shape: [T, D], access: out, optional: true, may_alias: [x, residual]}

  rms_norm_linear:
    description: >-
      rms_norm, and projected = y * transpose(w) in the same launch. It reads x for each row of w, so it suits a router
      and a few tokens.
    dims: {T: free, D: fixed, N: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      eps: {type: float, default: 1e-6, min: 0}
      weight_offset: {type: float, default: 0}
    tensors:
      x: {dtype: dtype, shape: [T, D]}
      weight: {dtype: dtype, shape: [D]}
      w: {dtype: dtype, shape: [N, D]}
      residual: {dtype: dtype, shape: [T, D], optional: true}
      y: {dtype: dtype, shape: [T, D], access: out}
      projected: {dtype: dtype, shape: [T, N], access: out, compare: rows}
      residual_out: {dtype: dtype, shape: [T, D], access: out, optional: true}
    rules:
      - {check: N >= 1 && D >= 1, message: w must not be empty}

  layer_norm:
    description: >-
      As rms_norm, with h centred first and a bias added last. Dropout applies to x before the residual is added.
    contract_keys: [layernorm]
    dims: {T: free, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      eps: {type: float, default: 1e-5, min: 0}
      weight_offset: {type: float, default: 0, description: Added to the weight; 1 for Gemma.}
      dropout_p: {type: float, default: 0, min: 0, max: 1}
      seed: {type: int, default: 0, min: 0, max: 4294967295, tensor: {dtype: u32, shape: [1]}}
    tensors:
      x: {dtype: dtype, shape: [T, D]}
      weight: {dtype: dtype, shape: [D]}
      bias: {dtype: dtype, shape: [D], optional: true}
      residual: {dtype: dtype, shape: [T, D], optional: true}
      y: {dtype: dtype, shape: [T, D], access: out, may_alias: [x, residual]}
      residual_out: {dtype: dtype, shape: [T, D], access: out, optional: true, may_alias: [x, residual]}

  norm_quant:
    description: rms_norm or layer_norm, and then symmetric act_quant of the unrounded result.
    aliases: [residual_rms_norm_quant]
    dims: {T: free, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      norm: {type: choice, values: [rms, layer], default: rms}
      eps: {type: float, optional: true, min: 0, description: "By default that of the norm, 1e-6 or 1e-5."}
      weight_offset: {type: float, default: 0, description: Added to the weight; 1 for Gemma.}
      code_dtype: {type: dtype, values: [i8, e4m3, e5m2], default: i8}
      granularity: {type: choice, values: [token, group, tensor], default: token}
      group_size: {type: int, default: 128, min: 1}
      amax_floor: {type: float, default: 0, min: 0, max: 3.4e38}
      pow2_scale: {type: bool, default: false}
    tensors:
      x: {dtype: dtype, shape: [T, D]}
      weight: {dtype: dtype, shape: [D]}
      bias: {dtype: dtype, shape: [D], optional: true}
      residual: {dtype: dtype, shape: [T, D], optional: true}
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
      residual_out: {dtype: dtype, shape: [T, D], access: out, optional: true, may_alias: [x, residual]}
    rules:
      - {check: granularity != 'group' || D % group_size == 0, message: group_size must divide D}
      - {check: has(scale) != has(static_scale), message: give either scale or static_scale}
      - {check: granularity != 'tensor' || has(static_scale), message: a scale for the whole tensor must be static}
      - {check: "!pow2_scale || !has(static_scale)", message: pow2_scale needs a scale that is not static}

  rms_norm_backward:
    description: >-
      The gradients of rms_norm. rstd, which is 1 / sqrt(mean(x^2) + eps), is found again unless it is given.
    dims: {T: free, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      eps: {type: float, default: 1e-6, min: 0}
      weight_offset: {type: float, default: 0, description: Added to the weight; 1 for Gemma.}
    tensors:
      x: {dtype: dtype, shape: [T, D]}
      weight: {dtype: dtype, shape: [D]}
      dy: {dtype: dtype, shape: [T, D]}
      rstd: {dtype: f32, shape: [T], optional: true, fill: positive, if_bad: spreads}
      dx: {dtype: dtype, shape: [T, D], access: out, may_alias: [dy], compare: rows}
      dweight: {dtype: f32, shape: [D], access: out, optional: true, compare: rows}

  layer_norm_backward:
    description: The gradients of layer_norm. mean and rstd are found again unless they are given.
    dims: {T: free, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      eps: {type: float, default: 1e-5, min: 0}
      weight_offset: {type: float, default: 0, description: Added to the weight; 1 for Gemma.}
    tensors:
      x: {dtype: dtype, shape: [T, D]}
      weight: {dtype: dtype, shape: [D]}
      dy: {dtype: dtype, shape: [T, D]}
      mean: {dtype: f32, shape: [T], optional: true}
      rstd: {dtype: f32, shape: [T], optional: true, fill: positive, if_bad: spreads}
      dx: {dtype: dtype, shape: [T, D], access: out, may_alias: [dy], compare: rows}
      dweight: {dtype: f32, shape: [D], access: out, optional: true, compare: rows}
      dbias: {dtype: f32, shape: [D], access: out, optional: true, compare: rows}

  qk_norm_rope:
    description: rms_norm of each head and then rope, with no rounding between them.
    dims: {T: free, H: free, D: fixed, R: fixed, max_pos: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      eps: {type: float, default: 1e-6, min: 0}
      weight_offset: {type: float, default: 0, description: Added to the weight; 1 for Gemma.}
      interleaved: {type: bool, default: false, description: "Pairs are neighbours (GPT-J), not R / 2 apart (NeoX)."}
      rotary_offset: {type: int, default: 0, min: 0, description: The first of the R values that turn.}
    tensors:
      x: {dtype: dtype, shape: [T, H, D]}
      weight: {dtype: dtype, shape: [D], optional: true}
      positions: {dtype: i64, shape: [T], fill: index, limit: max_pos}
      cos_sin: {dtype: [f32, f16, bf16], shape: [max_pos, R], description: "Cosines, then as many sines."}
      y: {dtype: dtype, shape: [T, H, D], access: out, may_alias: [x]}
    rules:
      - check: R % 2 == 0 && rotary_offset + R <= D
        message: the values that turn must be whole pairs within the head
      - {check: D <= 2048, message: a head has at most 2048 values}
kernels:
  - {operation: rms_norm, devices: [cpu, cuda]}
  - {operation: layer_norm, devices: [cpu, cuda]}
  - {operation: rms_norm_linear, devices: [cpu, cuda]}
  - {operation: norm_quant, devices: [cpu, cuda]}
  - {operation: rms_norm_backward, devices: [cpu, cuda]}
  - {operation: layer_norm_backward, devices: [cpu, cuda]}
  - {operation: qk_norm_rope, devices: [cpu, cuda]}
