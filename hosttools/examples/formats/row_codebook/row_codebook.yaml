schema_version: 2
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
sdk_kernels: all
