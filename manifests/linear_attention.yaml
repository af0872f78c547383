schema_version: 1
name: linear_attention
version: 0.2.0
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

  gdn_short_conv:
    description: >-
      A causal convolution of each channel by itself, on a ragged batch. The weights and the state's inputs run from the
      oldest to the latest. A sequence that is empty or has slot -1 is left alone.
    aliases: [causal_conv1d_prefill, causal_conv1d_decode]
    dims: {T: free, B: free, slots: free, C: free, W: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      activation: {type: choice, values: [silu, none], default: silu}
    tensors:
      x: {dtype: dtype, shape: [T, C]}
      weight: {dtype: dtype, shape: [C, W]}
      bias: {dtype: dtype, shape: [C], optional: true}
      cu_seqlens: {dtype: i32, shape: [B + 1], fill: offsets, limit: T}
      slot: {dtype: i32, shape: [B], fill: distinct, limit: slots}
      has_state:
        dtype: [u8, bool]
        shape: [B]
        optional: true
        fill: index
        limit: 2
        description: Where it is 0, the earlier inputs are zero. Without it, they all come from the slots.
      state: {dtype: [f32, f16, bf16], shape: [slots, C, W - 1], access: inout}
      y: {dtype: dtype, shape: [T, C], access: inout, compare: rows}
    rules:
      - {check: W >= 2 && W <= 8, message: a filter has 2 to 8 weights}

  gdn_qkv_prepare:
    description: >-
      Splits each row into the heads of q, k and v. A head x of q or k becomes its scale times x / sqrt(sum(x^2) + eps).
    dims: {T: free, Hk: fixed, Hv: fixed, Dk: fixed, Dv: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      eps: {type: float, default: 1e-6, min: 0}
      q_scale: {type: float, default: 1}
      k_scale: {type: float, default: 1}
    tensors:
      q: {dtype: dtype, shape: [T, Hk, Dk], access: out, compare: rows}
      k: {dtype: dtype, shape: [T, Hk, Dk], access: out, compare: rows}
      v: {dtype: dtype, shape: [T, Hv, Dv], access: out}
      qkv: {dtype: dtype, shape: [T, 2 * Hk * Dk + Hv * Dv]}

  gdn_gate_beta:
    description: gdn_recurrence's g = exp(-exp(a_log) * softplus(a + dt_bias)) and beta = sigmoid(b).
    dims: {T: free, H: free}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
    tensors:
      a: {dtype: dtype, shape: [T, H]}
      b: {dtype: dtype, shape: [T, H]}
      a_log: {dtype: [f32, f16, bf16], shape: [H]}
      dt_bias: {dtype: [f32, f16, bf16], shape: [H]}
      g: {dtype: f32, shape: [T, H], access: out}
      beta: {dtype: f32, shape: [T, H], access: out}

  gdn_gated_rmsnorm:
    description: y = x / sqrt(mean(x^2) + eps) * weight * silu(z), for each head.
    dims: {T: free, H: free, D: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      eps: {type: float, default: 1e-6, min: 0}
    tensors:
      x: {dtype: dtype, shape: [T, H, D]}
      z: {dtype: dtype, shape: [T, H, D]}
      weight: {dtype: dtype, shape: [D]}
      y: {dtype: dtype, shape: [T, H, D], access: out, may_alias: [x, z]}

  gdn_decode:
    description: >-
      gdn_short_conv with SiLU, gdn_qkv_prepare, gdn_gate_beta, gdn_recurrence and gdn_gated_rmsnorm, for one token of
      each sequence and with no rounding in between. A sequence that has slot -1 is left alone.
    dims: {B: bound, slots: free, Hk: fixed, Hv: fixed, Dk: fixed, Dv: fixed, W: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      scale: {type: float, optional: true, description: "The recurrence's. By default, 1 / sqrt(Dk)."}
      l2_eps: {type: float, default: 1e-6, min: 0}
      norm_eps: {type: float, default: 1e-6, min: 0}
    tensors:
      qkv: {dtype: dtype, shape: [B, 2 * Hk * Dk + Hv * Dv]}
      z: {dtype: dtype, shape: [B, Hv, Dv]}
      a: {dtype: dtype, shape: [B, Hv]}
      b: {dtype: dtype, shape: [B, Hv]}
      conv_weight: {dtype: dtype, shape: [2 * Hk * Dk + Hv * Dv, W]}
      conv_bias: {dtype: dtype, shape: [2 * Hk * Dk + Hv * Dv], optional: true}
      a_log: {dtype: [f32, f16, bf16], shape: [Hv]}
      dt_bias: {dtype: [f32, f16, bf16], shape: [Hv]}
      norm_weight: {dtype: dtype, shape: [Dv]}
      slot: {dtype: i32, shape: [B], fill: distinct, limit: slots}
      conv_state: {dtype: [f32, f16, bf16], shape: [slots, 2 * Hk * Dk + Hv * Dv, W - 1], access: inout}
      state: {dtype: f32, shape: [slots, Hv, Dv, Dk], access: inout, compare: rows}
      y: {dtype: dtype, shape: [B, Hv, Dv], access: inout, compare: rows}
    rules:
      - {check: "Hk >= 1 && Hv % Hk == 0", message: Hk must divide Hv}
      - {check: W >= 2 && W <= 8, message: a filter has 2 to 8 weights}
kernels:
  - {operation: linear_attention, devices: [cpu, cuda]}
  - {operation: based_attention, devices: [cpu, cuda]}
  - {operation: hedgehog_attention, devices: [cpu, cuda]}
  - {operation: gdn_recurrence, devices: [cpu, cuda]}
  - {operation: gdn_short_conv, devices: [cpu, cuda]}
  - {operation: gdn_qkv_prepare, devices: [cpu, cuda]}
  - {operation: gdn_gate_beta, devices: [cpu, cuda]}
  - {operation: gdn_gated_rmsnorm, devices: [cpu, cuda]}
  - {operation: gdn_decode, devices: [cpu, cuda]}
