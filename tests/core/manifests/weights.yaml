# A few weight operations in short form, so that the core's tests stay put as the real ones grow.
schema_version: 1
name: weights
family: quantization
operations:
  dequantize:
    description: Decodes weights.
    dims: {E: free, N: free, K: free}
    attributes: {format: {type: format}}
    weights: {w: {format: format, shape: [E, N, K]}}
    tensors:
      dense: {dtype: f32, forms: [{shape: [N, K], when: E == 1}, {shape: [E, N, K]}], access: out}

  prepare:
    description: Rearranges a range of rows.
    dims: {R: free, N: free, K: free}
    attributes:
      format: {type: format}
      row_begin: {type: int, default: 0, min: 0, at: run}
    weights:
      canonical: {format: format, shape: [R, K], layout: canonical, planes: false}
      prepared: {format: format, shape: [N, K], layout: prepared, planes: false, access: out}
    rules:
      - {check: row_begin + R <= N, message: the rows must lie within the prepared weights}

  qgemm:
    description: Multiplies by packed weights.
    aliases: [qgemv]
    dims: {M: bound, N: fixed, K: fixed}
    attributes:
      format: {type: format}
      dtype: {type: dtype, values: [f16, bf16, f32]}
      activation: {type: choice, values: [none, gelu_tanh], default: none}
    weights: {w: {format: format, shape: [N, K]}}
    tensors:
      x: {dtype: dtype, shape: [M, K]}
      bias: {dtype: dtype, shape: [N], optional: true}
      perm: {dtype: i32, shape: [K], optional: true}
      y: {dtype: dtype, shape: [M, N], access: out}
