schema_version: 1
name: version1
version: 1.0.0
description: Every key of the schema.
family: version1
library: libversion1_plugin.so
abi: 1
built_without: [cuda]
interfaces: [version1.numbers.1]
formats:
  version1_pairs:
    block_length: 16
    block_bytes: 6
    block_rows: 2
    gguf_type: 9001
    group: integer
    status: experimental
    description: It is declared, and never decoded.
    layout: Six bytes.
    example: {block: "000000000000", weights: [0, 0]}
    planes:
      scales:
        dtype: [f16, f32]
        shape: [N, "ceil_div(K, 64)"]
        optional: true
        row_axis: 0
        col_axis: 1
        description: One for every 64.
operations:
  version1_softmax:
    description: y = gain * softmax(x), by the library's own softmax.
    family: activations
    aliases: [version1_alias]
    contract_keys: [version1_key]
    dims: {T: bound, D: fixed, R: free}
    attributes:
      dtype: {type: dtype, values: [f32]}
      gain: {type: float, default: 1, min: 0, max: 100, at: run, tensor: {dtype: f32, shape: [1]}, description: A factor.}
      mode: {type: choice, values: [plain, other], default: plain}
      count: {type: int, optional: true}
      flag: {type: bool, default: false}
      packing: {type: format, values: [auto], default: auto}
    weights:
      w: {format: packing, shape: [R, D], layout: canonical, access: in, optional: true, planes: false, description: Unused.}
    tensors:
      x: {dtype: dtype, shape: [T, D], strides: dense, fill: positive, description: Logits.}
      picks:
        dtype: [i32, i64]
        optional: true
        strides: any
        fill: index
        limit: "max(D % 7, 1)"
        forms:
          - {shape: [T], when: "mode == 'plain' && !flag"}
          - {shape: [2 * T + 1], dtype: i32}
      y: {dtype: dtype, shape: [T, D], access: out, strides: dense, may_alias: [x], compare: rows}
    rules:
      - {check: "D >= 2 || has(picks)", message: a row has two values}
kernels:
  - operation: version1_softmax
    devices: [cpu, cuda]
    name: composed
    min_arch: 80
    max_arch: 120
    when: T <= 64
    priority: 1
    status: partial
    description: It plans another operation.
