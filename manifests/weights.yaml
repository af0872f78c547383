schema_version: 1
name: weights
version: 0.1.0
description: Declares the operations that every weight format implements.
family: quantization
operations:
  quantize:
    description: Encodes a dense matrix as canonical bytes. NaN and infinity are faults.
    dims: {E: free, N: free, K: free}
    attributes:
      format: {type: format}
      dtype: {type: dtype, values: [f32, f16, bf16], default: f32}
    tensors:
      dense:
        dtype: dtype
        forms: [{shape: [N, K], when: E == 1}, {shape: [E, N, K]}]
      importance:
        description: How much each column's error matters, such as its mean squared activation.
        dtype: f32
        shape: [K]
        optional: true
        fill: positive
    weights:
      w: {format: format, shape: [E, N, K], layout: canonical, access: out}

  dequantize:
    description: Decodes weights. The f32 values are exact; narrower ones are those rounded once.
    dims: {E: free, N: free, K: free}
    attributes:
      format: {type: format}
      dtype: {type: dtype, values: [f32, f16, bf16], default: f32}
    weights:
      w: {format: format, shape: [E, N, K]}
    tensors:
      dense:
        dtype: dtype
        forms: [{shape: [N, K], when: E == 1}, {shape: [E, N, K]}]
        access: out
        compare: bits

  prepare:
    description: Rearranges R rows of canonical bytes, losslessly, into their place in the prepared weights.
    dims: {E: free, R: free, N: free, K: free}
    attributes:
      format: {type: format}
      row_begin: {type: int, default: 0, min: 0, at: run, description: The first prepared row to write.}
    weights:
      canonical: {format: format, shape: [E, R, K], layout: canonical, planes: false}
      prepared: {format: format, shape: [E, N, K], layout: prepared, planes: false, access: out}
    rules:
      - {check: row_begin + R <= N, message: the rows must lie within the prepared weights}
      - check: row_begin % 64 == 0 && (R % 64 == 0 || row_begin + R == N)
        message: a row range starts at a multiple of 64, and ends at one or at the last row

  unprepare:
    description: Recovers R rows of canonical bytes from prepared weights.
    dims: {E: free, R: free, N: free, K: free}
    attributes:
      format: {type: format}
      row_begin: {type: int, default: 0, min: 0, at: run, description: The first prepared row to read.}
    weights:
      prepared: {format: format, shape: [E, N, K], layout: prepared, planes: false}
      canonical: {format: format, shape: [E, R, K], layout: canonical, planes: false, access: out}
    rules:
      - {check: row_begin + R <= N, message: the rows must lie within the prepared weights}
      - {check: row_begin % format.block_rows == 0, message: a row range starts at a whole block}

  qgemm:
    description: y = activation(x[:, perm] * transpose(w) + bias). Prepared weights are the fast ones.
    aliases: [qgemv]
    dims: {M: bound, N: fixed, K: fixed}
    attributes:
      format: {type: format}
      dtype: {type: dtype, values: [f16, bf16, f32]}
      activation: {type: choice, values: [none, gelu_tanh], default: none}
    weights:
      w: {format: format, shape: [N, K]}
    tensors:
      x: {dtype: dtype, shape: [M, K]}
      bias: {dtype: dtype, shape: [N], optional: true}
      perm:
        description: The column of x that goes with each column of w (GPTQ act-order).
        dtype: i32
        shape: [K]
        optional: true
        fill: permutation
      y: {dtype: dtype, shape: [M, N], access: out, compare: rows}
