schema_version: 1
name: linear_attention
version: 0.1.0
description: Linear attention with and without decay, Based, Hedgehog and gated DeltaNet.
family: linear_attention
library: libqc_linear_attention.so
abi: 1
operations:
  linear_attention:
    description: >-
      o_i = sum over j <= i of exp(-slope * (i - j)) * (q_i . k_j) * v_j, with no scale, feature map or normaliser.
      Unless it is causal, the sum is over all j.
    contract_keys: [linear_attn]
    dims: {B: free, H: free, L: free, Dk: fixed, Dv: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      causal: {type: bool, default: true}
      variant: {type: choice, values: [auto, chunked, serial], default: auto}
    tensors:
      q: {dtype: dtype, shape: [B, H, L, Dk]}
      k: {dtype: dtype, shape: [B, H, L, Dk]}
      v: {dtype: dtype, shape: [B, H, L, Dv]}
      slope: {dtype: f32, shape: [H], optional: true, fill: small}
      o: {dtype: dtype, shape: [B, H, L, Dv], access: out, compare: rows}
    rules:
      - {check: Dk <= 256, message: keys have at most 256 values}
      - {check: "causal || !has(slope)", message: a slope needs causal}

  based_attention:
    description: o_i = sum over j <= i of (1 + s + s * s / 2) * v_j, where s = q_i . k_j / 4. It is not normalised.
    contract_keys: [based]
    dims: {B: free, H: free, L: free, Dv: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      variant: {type: choice, values: [auto, chunked, serial], default: auto}
    tensors:
      q: {dtype: dtype, shape: [B, H, L, 16]}
      k: {dtype: dtype, shape: [B, H, L, 16]}
      v: {dtype: dtype, shape: [B, H, L, Dv]}
      o: {dtype: dtype, shape: [B, H, L, Dv], access: out, compare: rows}
      state:
        dtype: f32
        shape: [B, H, 273, Dv]
        access: out
        optional: true
        compare: rows
        description: The sum of features(k) * v, where the features are 1, k / 2 and outer(k, k) / sqrt(32).

  hedgehog_attention:
    description: >-
      Softmax attention, weighted by beta, to the keys in a query's chunk of 64 and the one before; linear attention
      on learned features, weighted by alpha, to the earlier ones; and one normaliser for both.
    contract_keys: [hedgehog]
    dims: {B: bound, H: fixed, L: bound}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      variant: {type: choice, values: [auto, chunked, serial], default: auto}
    tensors:
      q: {dtype: dtype, shape: [B, H, L, 128]}
      k: {dtype: dtype, shape: [B, H, L, 128]}
      v: {dtype: dtype, shape: [B, H, L, 128]}
      q_map: {dtype: dtype, shape: [H, 128, 64]}
      k_map: {dtype: dtype, shape: [H, 128, 64]}
      alpha: {dtype: f32, shape: [H], fill: positive, if_bad: spreads}
      beta: {dtype: f32, shape: [H], fill: positive, if_bad: spreads}
      o: {dtype: dtype, shape: [B, H, L, 128], access: out, compare: rows}
      state:
        dtype: f32
        shape: [B, H, 128, 128]
        access: out
        optional: true
        compare: rows
        description: The sum of features(k) * v, without the last 64 tokens.
      state_weights:
        dtype: f32
        shape: [B, H, 128]
        access: out
        optional: true
        compare: rows
        description: The sum of features(k), likewise.
    rules:
      - {check: L % 64 == 0, message: L must be a multiple of 64}

  gdn_recurrence:
    description: >-
      Gated DeltaNet on a ragged batch. For each token, S = g * S, then S += beta * (v - S * k) * transpose(k), then
      o = scale * S * q. A sequence that is empty or has slot -1 is left alone.
    dims: {T: bound, B: free, slots: free, Hk: fixed, Hv: fixed, Dk: fixed, Dv: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      scale: {type: float, default: 1}
      variant: {type: choice, values: [auto, chunked, serial], default: auto}
    tensors:
      q: {dtype: dtype, shape: [T, Hk, Dk]}
      k: {dtype: dtype, shape: [T, Hk, Dk]}
      v: {dtype: dtype, shape: [T, Hv, Dv]}
      g: {dtype: [f32, f16, bf16], shape: [T, Hv], fill: decay, description: "The decay itself, not its log."}
      beta: {dtype: [f32, f16, bf16], shape: [T, Hv], fill: small}
      cu_seqlens: {dtype: i32, shape: [B + 1], fill: offsets, limit: T}
      slot: {dtype: i32, shape: [B], fill: distinct, limit: slots}
      has_state:
        dtype: [u8, bool]
        shape: [B]
        optional: true
        fill: index
        limit: 2
        description: Where it is 0, S starts at zero. Without it, every S starts from its slot.
      state: {dtype: f32, shape: [slots, Hv, Dv, Dk], access: inout, compare: rows}
      o: {dtype: dtype, shape: [T, Hv, Dv], access: inout, compare: rows}
    rules:
      - {check: "Hk >= 1 && Hv % Hk == 0", message: Hk must divide Hv}
      - {check: Dk <= 256, message: keys have at most 256 values}
kernels:
  - {operation: linear_attention, devices: [cpu, cuda]}
  - {operation: based_attention, devices: [cpu, cuda]}
  - {operation: hedgehog_attention, devices: [cpu, cuda]}
  - {operation: gdn_recurrence, devices: [cpu, cuda]}
