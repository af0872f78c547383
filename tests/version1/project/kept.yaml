schema_version: 1
name: kept
family: quantization
library: libqc_kept.so
abi: 1
formats:
  kept:
    block_length: 32
    block_bytes: 16
    example:
      block: 0040 003c 0001020300010203 f0000000  # a scale of 2, a zero point of 1, and the codes 0 to 7
      weights: [-2, 0, 2, 4, 6, 8, 10, 12]
operations:
  kept_total:
    description: The sum of the squares of swish(x).
    dims: {N: bound}
    attributes:
      dtype: {type: dtype, values: [f16, bf16, f32]}
    tensors:
      x: {dtype: dtype, shape: [N]}
      total: {dtype: f32, shape: [1], access: out}
kernels:
  - {operation: kept_total, devices: [cpu, cuda]}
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
