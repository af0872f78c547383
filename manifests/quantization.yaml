schema_version: 1
name: quantization
version: 0.2.0
description: Activations in 8 bits, their product with integer weights, and TurboQuant's KV codec.
family: quantization
library: libqc_quantization.so
abi: 1
operations:
  act_quant:
    description: >-
      Encodes x as int8 or fp8 codes that mean scale * (code - zero). It writes scale and zero, or reads static_scale
      and static_zero in their place.
    aliases: [act_quant_int8]
    dims: {T: free, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      code_dtype: {type: dtype, values: [i8, e4m3, e5m2], default: i8}
      granularity:
        description: The values that share a scale.
        type: choice
        values: [token, tensor, group]
        default: token
      group_size: {type: int, default: 128, min: 1}
      amax_floor:
        description: The least magnitude that a symmetric scale is made for.
        type: float
        default: 0
        min: 0
        max: 3.4e38
      pow2_scale: {type: bool, default: false, description: Raises the scale to a power of two.}
      asymmetric: {type: bool, default: false, description: Spreads the codes from the least value to the greatest.}
    tensors:
      x: {dtype: dtype, shape: [T, D]}
      static_scale:
        dtype: f32
        forms:
          - {shape: [T], when: granularity == 'token'}
          - {shape: [1], when: granularity == 'tensor'}
          - {shape: [T, D / group_size], when: granularity == 'group'}
        strides: dense
        optional: true
        fill: positive
      static_zero:
        dtype: i32
        forms:
          - {shape: [T], when: granularity == 'token'}
          - {shape: [1], when: granularity == 'tensor'}
          - {shape: [T, D / group_size], when: granularity == 'group'}
        strides: dense
        optional: true
        fill: index
        limit: 128
        if_bad: may_pass
      codes: {dtype: code_dtype, shape: [T, D], access: out, compare: bits}
      scale:
        dtype: f32
        forms:
          - {shape: [T], when: granularity == 'token'}
          - {shape: [1], when: granularity == 'tensor'}
          - {shape: [T, D / group_size], when: granularity == 'group'}
        strides: dense
        access: out
        optional: true
        compare: bits
      zero:
        dtype: i32
        forms:
          - {shape: [T], when: granularity == 'token'}
          - {shape: [1], when: granularity == 'tensor'}
          - {shape: [T, D / group_size], when: granularity == 'group'}
        strides: dense
        access: out
        optional: true
        compare: bits
    rules:
      - {check: granularity != 'group' || D % group_size == 0, message: group_size must divide D}
      - {check: "!asymmetric || code_dtype == 'i8'", message: only int8 codes can be asymmetric}
      - {check: has(scale) != has(static_scale), message: give either scale or static_scale}
      - {check: has(zero) == (asymmetric && has(scale)), message: zero goes with scale when asymmetric is set}
      - check: has(static_zero) == (asymmetric && has(static_scale))
        message: static_zero goes with static_scale when asymmetric is set
      - check: "!pow2_scale || (!asymmetric && !has(static_scale))"
        message: pow2_scale needs a symmetric scale that is not static

  qgemm_int:
    description: >-
      y = x_scale * (xq - x_zero) * transpose(weights) + bias, with integer sums. The weights are w_scale * w for the
      format int8, and wq for any other.
    dims: {M: bound, N: fixed, K: fixed}
    attributes:
      format: {type: format, values: [int8], default: int8}
      dtype: {type: dtype, values: [f16, bf16, f32]}
      variant:
        description: Forces one of the GPU's main loops.
        type: choice
        values: [auto, tile_sm80, tile_sm90]
        default: auto
    weights:
      wq: {format: format, shape: [N, K], optional: true}
    tensors:
      xq: {dtype: i8, shape: [M, K], fill: bytes}
      x_scale: {dtype: f32, forms: [{shape: [M]}, {shape: [1]}], fill: positive}
      x_zero:
        dtype: i32
        forms: [{shape: [M]}, {shape: [1]}]
        optional: true
        fill: index
        limit: 128
        if_bad: may_pass
      w: {dtype: i8, shape: [N, K], optional: true, fill: bytes}
      w_scale: {dtype: [f32, f16, bf16], shape: [N], optional: true, fill: positive}
      w_rowsum:
        description: The sum of each row of w.
        dtype: i32
        shape: [N]
        optional: true
        fill: index
        limit: K
        if_bad: may_pass
      bias: {dtype: dtype, shape: [N], optional: true}
      y: {dtype: dtype, shape: [M, N], access: out, compare: rows}
    rules:
      - check: format != 'int8' || (has(w) && has(w_scale) && !has(wq))
        message: the format int8 takes its weights as w and w_scale
      - check: format == 'int8' || (has(wq) && !has(w) && !has(w_scale) && !has(w_rowsum) && !has(x_zero))
        message: a packed format takes its weights as wq alone, and no x_zero
      - {check: "!has(x_zero) || has(w_rowsum)", message: x_zero needs w_rowsum}

  turboquant:
    description: >-
      Encodes keys and values into their slots of a cache, one side rotated and one uniform. A negative slot writes
      nothing.
    dims: {T: free, C: free, P: free, page: fixed, Hkv: fixed, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      key_bits: {type: int, min: 2, max: 8}
      value_bits: {type: int, min: 2, max: 8}
      signed: {type: bool, default: false, description: The uniform codes lie within -127 and 127.}
      format_version:
        description: 2 rotates the keys, except that it keeps 8-bit keys as fp8. 1 rotates the values, and divides in f16.
        type: int
        default: 2
        min: 1
        max: 2
    tensors:
      k: {dtype: dtype, shape: [T, Hkv, D]}
      v: {dtype: dtype, shape: [T, Hkv, D]}
      slot_mapping: {dtype: i64, shape: [T], fill: distinct, limit: P * page}
      signs: {dtype: f32, shape: [D], description: Each is 1 or -1.}
      centroids:
        dtype: f32
        shape: [C]
        optional: true
        description: "Ascending, one for each rotated code."
        if_bad: may_pass
      k_codes: {dtype: u8, shape: [P, page, Hkv, D * key_bits / 8], access: inout, compare: bits}
      k_scale: {dtype: f16, shape: [P, page, Hkv, D / 32], access: inout, compare: bits}
      v_codes: {dtype: u8, shape: [P, page, Hkv, D * value_bits / 8], access: inout, compare: bits}
      v_scale: {dtype: f16, shape: [P, page, Hkv, D / 32], access: inout, compare: bits}
      zero: {dtype: f16, shape: [P, page, Hkv, D / 32], access: inout, compare: bits, description: Of the uniform side.}
    rules:
      - check: D == 64 || D == 128 || D == 256
        message: a head has 64, 128 or 256 values
      - {check: has(centroids) || (format_version == 2 && key_bits == 8), message: the rotated side needs centroids}
      - check: "!signed || (format_version == 2 && value_bits == 8) || (format_version == 1 && key_bits == 8)"
        message: signed needs 8 bits on the uniform side

  turboquant_decode:
    description: Reads the listed slots of that cache back. A negative slot reads as zeros.
    dims: {T: free, C: free, P: free, page: fixed, Hkv: fixed, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      key_bits: {type: int, min: 2, max: 8}
      value_bits: {type: int, min: 2, max: 8}
      signed: {type: bool, default: false, description: The uniform codes lie within -127 and 127.}
      format_version:
        description: 2 rotates the keys, except that it keeps 8-bit keys as fp8. 1 rotates the values, and divides in f16.
        type: int
        default: 2
        min: 1
        max: 2
    tensors:
      k: {dtype: dtype, shape: [T, Hkv, D], access: out, compare: bits}
      v: {dtype: dtype, shape: [T, Hkv, D], access: out, compare: bits}
      slot_mapping: {dtype: i64, shape: [T], fill: distinct, limit: P * page}
      signs: {dtype: f32, shape: [D], description: Each is 1 or -1.}
      centroids: {dtype: f32, shape: [C], optional: true, description: "Ascending, one for each rotated code."}
      k_codes: {dtype: u8, shape: [P, page, Hkv, D * key_bits / 8], fill: finite}
      k_scale: {dtype: f16, shape: [P, page, Hkv, D / 32]}
      v_codes: {dtype: u8, shape: [P, page, Hkv, D * value_bits / 8], fill: finite}
      v_scale: {dtype: f16, shape: [P, page, Hkv, D / 32]}
      zero: {dtype: f16, shape: [P, page, Hkv, D / 32], description: Of the uniform side.}
    rules:
      - check: D == 64 || D == 128 || D == 256
        message: a head has 64, 128 or 256 values
      - {check: has(centroids) || (format_version == 2 && key_bits == 8), message: the rotated side needs centroids}
      - check: "!signed || (format_version == 2 && value_bits == 8) || (format_version == 1 && key_bits == 8)"
        message: signed needs 8 bits on the uniform side
kernels:
  - {operation: act_quant, devices: [cpu, cuda]}
  - {operation: qgemm_int, format: int8, devices: [cpu, cuda]}
  - {operation: turboquant, devices: [cpu, cuda]}
  - {operation: turboquant_decode, devices: [cpu, cuda]}
