// Functions that take one instruction on the GPU.
#pragma once

#include <kernels/rowwise/job.hpp>

#ifdef __CUDACC__
#include <quixicore/sdk/cuda/floats.cuh>
#endif

namespace qc::activations {
using namespace kernels;

inline constexpr float log2_e = 1.44269504F;

// Subnormal results may be zero.
QC_HD float two_to_the(float exponent) {
#ifdef __CUDA_ARCH__
  return quick_exp2(exponent);
#else
  return exp2f(exponent);
#endif
}

QC_HD float inverse_of(float x) {
#ifdef __CUDA_ARCH__
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return 1 / x;
#endif
}

}  // namespace qc::activations
