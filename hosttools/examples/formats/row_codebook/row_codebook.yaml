schema_version: 1
name: row_codebook
version: 0.1.0
description: 4-bit codes of a table that is learned for each row, with a scale for every 64.
family: quantization
library: libqc_row_codebook.so
abi: 1
formats:
  row_codebook:
    block_length: 64
    block_bytes: 34
    layout: f16 d, then 64 codes q of 4 bits. w = d * codebook[row, q]
    planes:
      codebook: {dtype: f16, shape: [N, 16], row_axis: 0}
kernels:
  - {operation: quantize, devices: [cpu, cuda]}
  - {operation: put_codes, devices: [cpu]}
  - {operation: dequantize, devices: [cpu, cuda]}
  - {operation: quantized_embedding, devices: [cpu, cuda]}
  - {operation: prepare, devices: [cpu, cuda]}
  - {operation: unprepare, devices: [cpu, cuda]}
  - {operation: qgemm, devices: [cpu, cuda]}
  - {operation: qgemm_glu, devices: [cpu, cuda]}
  - {operation: qgemm_multi, devices: [cpu, cuda]}
  - {operation: qgemm_select, devices: [cpu, cuda]}
  - {operation: moe_grouped_qgemm, devices: [cpu, cuda]}
  - {operation: moe_grouped_qswiglu, devices: [cpu, cuda]}
