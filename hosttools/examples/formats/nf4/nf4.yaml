schema_version: 2
name: nf4
version: 0.1.0
description: QLoRA's 4-bit NormalFloat, with a scale for every 32.
family: quantization
library: libqc_nf4.so
abi: 1
formats:
  nf4:
    block_length: 32
    block_bytes: 18
    layout: f16 d, then 32 codes q of 4 bits. w = d * table[q]
    # `quixi verify` decodes this block and expects these weights first. Work them out by hand.
    example:
      block: 0040 1032547698badcfe 1032547698badcfe  # a scale of 2, then the codes 0 to 15, twice
      weights: [-2, -1.39239, -1.05015, -0.78983, -0.56888, -0.36955, -0.1821, 0, 0.15916, 0.32186]
sdk_kernels: all
