// CUDA's keywords and built-in functions. It is included before each file that is translated.
#pragma once

#include <cuda_runtime_api.h>
#include <math.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "simulator.hpp"

#undef __device__
#undef __global__
#undef __host__
#undef __shared__
#undef __forceinline__
#undef __grid_constant__
#undef __launch_bounds__
#undef __align__
#define __device__
#define __global__
#define __host__
#define __shared__ QC_SIM_SHARED
#define __forceinline__ inline
#define __noinline__
#define __grid_constant__
#define __launch_bounds__(...)
#define __align__(bytes)
#define __CUDACC__
#define __CUDA_ARCH__ (QC_SIM_ARCH * 10)
#if QC_SIM_ARCH == 90
#define __CUDA_ARCH_FEAT_SM90_ALL
#endif
#define __expf expf
#define __logf logf

inline void __syncthreads() { qc::sim::sync_block(0, 0); }
inline void __syncwarp(uint32_t lanes = ~0U) { qc::sim::sync_warp(lanes); }
inline void __threadfence() {}
inline void __nanosleep(unsigned /*time*/) {}
// Lanes run one at a time.
inline uint32_t __activemask() { return 1U << threadIdx.x % 32; }
inline uint32_t __ballot_sync(uint32_t lanes, bool vote) { return qc::sim::ballot(lanes, vote); }
inline bool __any_sync(uint32_t lanes, bool vote) { return __ballot_sync(lanes, vote) != 0; }
inline bool __all_sync(uint32_t lanes, bool vote) { return !__any_sync(lanes, !vote); }

template <class T>
T __shfl_sync(uint32_t lanes, T value, int source, int width = 32) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = qc::sim::shuffle(lanes, bits, (threadIdx.x % 32 & -width) + (source & (width - 1)));
  memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(uint32_t lanes, T value, int distance) {
  return __shfl_sync(lanes, value, threadIdx.x % 32 ^ distance);
}

template <class T>
T __reduce_max_sync(uint32_t lanes, T value) {
  for (int distance = 1; distance < 32; distance *= 2) {
    const T other = __shfl_xor_sync(lanes, value, distance);
    if (other > value) value = other;
  }
  return value;
}

inline uint32_t __reduce_add_sync(uint32_t lanes, uint32_t value) {
  for (int distance = 1; distance < 32; distance *= 2) value += __shfl_xor_sync(lanes, value, distance);
  return value;
}

inline int __reduce_min_sync(uint32_t lanes, int value) { return ~__reduce_max_sync(lanes, ~value); }

template <class T>
T __shfl_up_sync(uint32_t lanes, T value, unsigned distance) {
  const unsigned lane = threadIdx.x % 32;
  return __shfl_sync(lanes, value, lane >= distance ? lane - distance : lane);
}

inline size_t __cvta_generic_to_shared(const void* pointer) { return qc::sim::shared_address(pointer); }
inline void* __cvta_shared_to_generic(size_t address) { return qc::sim::shared_pointer(address); }

inline int __ffs(uint32_t word) { return __builtin_ffs(word); }
inline int __clz(uint32_t word) { return std::countl_zero(word); }
inline int __popc(uint32_t word) { return std::popcount(word); }
inline float __fdividef(float a, float b) { return a / b; }
inline float rsqrtf(float value) { return 1 / sqrtf(value); }

inline void sincospif(float turns, float* sine, float* cosine) {
  *sine = sin(M_PI * turns);
  *cosine = cos(M_PI * turns);
}

inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
  return (uint64_t{high} << 32 | low) >> shift % 32;
}

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i)
    result |= ((uint64_t{high} << 32 | low) >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}

template <class T>
T __dp4a(T a, T b, T sum) {
  using Byte = std::conditional_t<std::is_signed_v<T>, int8_t, uint8_t>;
  for (int shift = 0; shift < 32; shift += 8) sum += Byte(a >> shift) * Byte(b >> shift);
  return sum;
}

inline uint32_t __dp2a_lo(uint32_t a, uint32_t b, uint32_t sum) {
  return sum + (a & 0xFFFF) * (b & 0xFF) + (a >> 16) * (b >> 8 & 0xFF);
}

template <class T>
T __ldcg(const T* from) {
  return *from;
}

template <class T>
void __stwb(T* to, T value) {
  *to = value;
}

// One fiber runs at a time.
template <class T>
T atomicOr(T* word, std::type_identity_t<T> value) {
  return std::exchange(*word, *word | value);
}

template <class T>
T atomicAdd(T* word, std::type_identity_t<T> value) {
  return std::exchange(*word, *word + value);
}

template <class T>
T atomicMax(T* word, std::type_identity_t<T> value) {
  return std::exchange(*word, std::max(*word, value));
}
