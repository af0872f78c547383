schema_version: 1
name: ssm
version: 0.2.0
description: The state-space layers of Mamba and Mamba-2, and FFT convolution.
family: ssm
library: libqc_ssm.so
abi: 1
operations:
  ssd_prefill:
    description: >-
      Mamba-2. For each token, S = exp(a) * S + x * transpose(b), and y = S * c. The caller folds the time step into x
      and a.
    dims: {B: free, L: free, H: fixed, G: fixed, P: fixed, N: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      variant: {type: choice, values: [auto, chunked, serial], default: auto}
    tensors:
      x: {dtype: dtype, shape: [B, L, H, P]}
      a: {dtype: f32, shape: [B, L, H], fill: small, description: The log of the decay.}
      b: {dtype: dtype, shape: [B, L, G, N]}
      c: {dtype: dtype, shape: [B, L, G, N]}
      state_in: {dtype: f32, shape: [B, H, P, N], optional: true}
      y: {dtype: dtype, shape: [B, L, H, P], access: out, compare: rows}
      state_out: {dtype: f32, shape: [B, H, P, N], access: out, optional: true, may_alias: [state_in], compare: rows}
    rules:
      - {check: "G >= 1 && H % G == 0", message: G must divide H}
      - {check: N <= 256, message: N is at most 256}

  selective_scan:
    description: >-
      Mamba on a ragged batch. For each token, S = exp(step * A) * S + step * u * b, and y = (S . c + skip * u) *
      silu(z), where step is delta + delta_bias. A sequence that is empty or has slot -1 is left alone.
    dims: {T: free, B: free, slots: free, n: free, D: fixed, G: fixed, N: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      delta_softplus: {type: bool, default: false, description: The step goes through softplus.}
      chunk:
        type: int
        default: 0
        min: 0
        description: >-
          If positive, S starts from slot[b, init_index[b]]. After a position p that ends a chunk or the sequence, it is
          stored to slot[b, p / chunk] unless that is -1.
    tensors:
      u: {dtype: dtype, shape: [D, T]}
      delta: {dtype: dtype, shape: [D, T], fill: small}
      z: {dtype: dtype, shape: [D, T], optional: true}
      A: {dtype: f32, shape: [D, N], fill: small}
      b: {dtype: dtype, shape: [G, N, T]}
      c: {dtype: dtype, shape: [G, N, T]}
      skip: {dtype: f32, shape: [D], optional: true}
      delta_bias: {dtype: f32, shape: [D], optional: true, fill: small}
      cu_seqlens: {dtype: i32, shape: [B + 1], fill: offsets, limit: T}
      slot:
        dtype: i32
        fill: distinct
        limit: slots
        forms:
          - {shape: [B], when: chunk == 0}
          - {shape: [B, n], when: chunk > 0}
      has_state:
        dtype: [u8, bool]
        shape: [B]
        optional: true
        fill: index
        limit: 2
        description: Where it is set, S starts from its slot. Otherwise it starts at zero.
      start_pos:
        dtype: i32
        shape: [B]
        optional: true
        fill: index
        limit: chunk
        description: Tokens already seen.
        if_bad: may_pass
      init_index: {dtype: i32, shape: [B], optional: true, fill: index, limit: n}
      state: {dtype: f32, shape: [slots, D, N], access: inout, compare: rows}
      y: {dtype: dtype, shape: [D, T], access: inout, may_alias: [u, delta, z], compare: rows}
    rules:
      - {check: "G >= 1 && D % G == 0", message: G must divide D}
      - {check: N <= 256, message: N is at most 256}
      - check: "has(start_pos) == (chunk > 0) && has(init_index) == (chunk > 0)"
        message: "start_pos and init_index go with a positive chunk, and only with one"

  fft_convolution:
    description: >-
      y[t] = sum(filter[j] * u[(t - j) mod fft_size]), with both padded by zeros. It is circular by default, and the
      causal linear convolution when fft_size is at least L + Lf - 1.
    contract_keys: [fftconv]
    dims: {B: bound, H: fixed, L: fixed, Lf: fixed}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
      fft_size: {type: int, optional: true, min: 1, description: "A power of two, no less than L or Lf. By default, L."}
    tensors:
      u: {dtype: dtype, shape: [B, H, L]}
      filter: {dtype: [f32, f16, bf16], shape: [H, Lf]}
      y: {dtype: dtype, shape: [B, H, L], access: out, may_alias: [u], compare: rows}
kernels:
  - {operation: ssd_prefill, devices: [cpu, cuda]}
  - {operation: selective_scan, devices: [cpu, cuda]}
  - {operation: fft_convolution, devices: [cpu, cuda]}
