// A format's tile kernels for Ampere and later.
#pragma once

#include <kernels/format/kernels.hpp>
#include <kernels/qgemm/epilogue/split_k_workspace.cuh>
#include <kernels/qgemm/mainloop/packed_stages.cuh>
#include <kernels/qgemm/scheduler/split_k.cuh>

namespace qc::kernels {

template <class F, class T, int Tokens>
using AmpereGemm =
    Gemm<PackedStages<F, Tokens>, MmaSync<F, T, Tokens, ampere_table_budget, DequantMode::none>,
         MultistageMainloop, SplitKScheduler, SplitKEpilogue<F, Tokens>>;

template <class F, int Tokens = AmpereConfig::int8_tokens>
using AmpereInt8Gemm = Gemm<PackedStages<F, Tokens, true>, MmaSyncInt8<F, Tokens>, MultistageMainloop,
                            SplitKScheduler, SplitKEpilogue<F, Tokens>>;

template <class F, class T>
KernelAddress<AmpereParams> find_ampere_kernel(int tokens) {
  // Hopper runs these only when they are forced, and for that one tile will do.
#ifndef QC_FOR_HOPPER_ONLY
  if (tokens == 32) return gemm_kernel<AmpereGemm<F, T, 32>>;
  if (tokens == 128) return gemm_kernel<AmpereGemm<F, T, 128>>;
#endif
  if (tokens == 64) return gemm_kernel<AmpereGemm<F, T, 64>>;
  return {};
}

}  // namespace qc::kernels
