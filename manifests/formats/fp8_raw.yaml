schema_version: 2
name: fp8_raw
version: 0.2.0
description: 8-bit floats with one scale for each tile of 128 x 128.
family: quantization
library: libqc_fp8_raw.so
abi: 1
formats:
  fp8_raw:
    block_length: 128
    block_bytes: 128
    group: fp8
    layout: 128 E4M3 codes q. w = tile_scale * q, times row_scale * tensor_scale where those are given
    planes:
      tile_scale: {dtype: [f16, f32], shape: ["ceil_div(N, 128)", K / 128], row_axis: 0, col_axis: 1}
      row_scale: {dtype: [f32, f16, bf16], shape: [N], row_axis: 0, optional: true}
      tensor_scale: {dtype: f32, shape: [1], optional: true}
sdk_kernels: all
