// Thread indices, reductions and dependent launch.
#pragma once

#include <quixicore/sdk/cuda/pairs.cuh>

namespace qc::sdk {

// A value that all lanes share, in a form that the compiler knows to be shared. What follows from it then
// stays in the warp's uniform registers.
QC_DEVICE int uniform(int value) { return __shfl_sync(~0U, value, 0); }

QC_DEVICE int warp_index() { return uniform(static_cast<int>(threadIdx.x / 32)); }
QC_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % 32); }

// For grid-stride loops.
QC_DEVICE int64_t grid_thread() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
QC_DEVICE int64_t grid_threads() { return int64_t{gridDim.x} * blockDim.x; }

// Combines the lanes' values in a fixed order, and gives every lane the result.
template <class T, class Combine>
QC_DEVICE T warp_reduce(T value, Combine combine) {
  QC_UNROLL
  for (int distance = 16; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(~0U, value, distance));
  return value;
}

// The same over a block of whole warps, for an operation whose identity is zero.
template <class T, class Combine>
QC_DEVICE T block_reduce(T value, Combine combine) {
  __shared__ T of_warp[32];
  value = warp_reduce(value, combine);
  __syncthreads();
  if (lane_index() == 0) of_warp[threadIdx.x / 32] = value;
  __syncthreads();
  return warp_reduce(lane_index() < blockDim.x / 32 ? of_warp[lane_index()] : T{}, combine);
}

struct Add {
  template <class T>
  QC_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Largest {
  template <class T>
  QC_DEVICE T operator()(T a, T b) const {
    return larger(a, b);
  }
};

template <class T>
QC_DEVICE T* pointer_of_lane(T* pointer, int lane) {
  return reinterpret_cast<T*>(__shfl_sync(~0U, reinterpret_cast<uintptr_t>(pointer), lane));
}

// Dependent launch: a kernel may start while the one before it runs, and must call this before it touches
// anything which that one reads or writes. Both do nothing before Hopper.
QC_DEVICE void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

QC_DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace qc::sdk
