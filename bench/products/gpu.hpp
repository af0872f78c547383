// The benchmark's own GPU work, on the first GPU. These are defined only in a build that has CUDA or
// cuBLAS, so calls stand under `if constexpr`. They enqueue, and throw when that fails.
#pragma once

#include <cstdint>

namespace qc::bench::gpu {

// Sizes are rounded down to 16 bytes, and addresses must be aligned to that.
void read_only(void* stream, const void* from, uint64_t bytes, void* sink, bool dependent_launch);
void copy(void* stream, void* to, const void* from, uint64_t bytes);
void empty_kernel(void* stream);

// y[M,N] = x[M,K] * transpose(w[N,K]), in f16 with f32 sums.
void cublas_f16(void* stream, const void* x, const void* w, void* y, int m, int n, int k);

}  // namespace qc::bench::gpu
