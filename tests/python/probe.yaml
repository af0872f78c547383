schema_version: 1
name: probe
family: testing
library: libprobe.so
abi: 1
operations:
  probe:
    description: Reports the stream, the workspace and the flags of its launch.
    attributes:
      scratch: {type: int}
    tensors:
      x: {dtype: u8, shape: [1]}
      seen: {dtype: u64, shape: [3], access: out}
kernels:
  - {operation: probe, devices: [cuda]}
