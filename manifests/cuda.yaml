schema_version: 1
name: cuda
version: 0.2.0
description: GPU memory, streams, events and graphs for hosts that link no CUDA.
family: runtime
library: libqc_cuda.so
abi: 1
interfaces: [quixicore.runtime.1]
