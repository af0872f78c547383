// A format's streaming kernels.
#pragma once

#include <kernels/format/kernels.hpp>
#include <kernels/qgemm/epilogue/stream_reduce.cuh>
#include <kernels/qgemm/gemm.cuh>
#include <kernels/qgemm/mainloop/streaming.cuh>
#include <kernels/qgemm/mma/mma_sync_one_token.cuh>
#include <kernels/qgemm/scheduler/stream.cuh>

namespace qc::kernels {

template <class F, class Mma>
using StreamGemm = Gemm<F, Mma, StreamingMainloop, StreamScheduler, StreamEpilogue<F>>;

template <class F, class T>
KernelAddress<StreamParams> find_stream_kernel(const StreamConfig& config) {
  if constexpr (decoder_bytes_of<F>().roomy_table > 0) {
    if (config.roomy_table) return gemm_kernel<StreamGemm<F, MmaSyncOneToken<F, T, roomy_table_budget>>>;
  }
  // A format that is decoded whole has no scales to leave for later.
  if constexpr (!DecodesWholeBlocks<F>) {
    if (config.tokens == 1) return gemm_kernel<StreamGemm<F, MmaSyncOneToken<F, T, table_budget>>>;
  }
  if (config.tokens <= 8)
    return gemm_kernel<StreamGemm<F, MmaSync<F, T, 8, table_budget, DequantMode::permuted_k>>>;
  return gemm_kernel<StreamGemm<F, MmaSync<F, T, 16, table_budget, DequantMode::permuted_k>>>;
}

}  // namespace qc::kernels
