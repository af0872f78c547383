// A format's streaming kernels.
#pragma once

#include <kernels/format/kernels.hpp>
#include <kernels/qgemm/epilogue/choices_reduce.cuh>
#include <kernels/qgemm/epilogue/stream_reduce.cuh>
#include <kernels/qgemm/gemm.cuh>
#include <kernels/qgemm/mainloop/streaming.cuh>
#include <kernels/qgemm/mma/mma_sync_one_token.cuh>
#include <kernels/qgemm/scheduler/choices.cuh>
#include <kernels/qgemm/scheduler/stream.cuh>

namespace qc::kernels {

template <class F, class Mma>
using PlainStreaming = StreamingMainloop<F, Mma, false>;
template <class F, class Mma>
using NormingStreaming = StreamingMainloop<F, Mma, true>;

template <class F, class T, int Tokens>
using StreamMma = MmaSync<F, T, Tokens, table_budget, DequantMode::permuted_k>;

// A format that is decoded whole has no scales to leave for later.
template <class F, class T, int TableBudget = table_budget>
using OneTokenMma =
    std::conditional_t<DecodesWholeBlocks<F>, StreamMma<F, T, 8>, MmaSyncOneToken<F, T, TableBudget>>;

template <class F, class Mma, template <class, class> class Mainloop>
using StreamGemm = Gemm<F, Mma, Mainloop, StreamScheduler, StreamEpilogue<F>>;

template <class F, class T>
KernelAddress<StreamParams> find_stream_kernel(const StreamConfig& config) {
  if (config.sums_choices)
    return gemm_kernel<Gemm<F, OneTokenMma<F, T>, PlainStreaming, ChoicesScheduler, ChoicesEpilogue<F>>>;
  if constexpr (decoder_bytes_of<F>().roomy_table > 0) {
    if (config.roomy_table)
      return gemm_kernel<StreamGemm<F, OneTokenMma<F, T, roomy_table_budget>, NormingStreaming>>;
  }
  if (config.tokens <= (DecodesWholeBlocks<F> ? 8 : 1))
    return gemm_kernel<StreamGemm<F, OneTokenMma<F, T>, NormingStreaming>>;
  if constexpr (!DecodesWholeBlocks<F>) {
    if (config.tokens <= 8) return gemm_kernel<StreamGemm<F, StreamMma<F, T, 8>, PlainStreaming>>;
  }
  return gemm_kernel<StreamGemm<F, StreamMma<F, T, 16>, PlainStreaming>>;
}

}  // namespace qc::kernels
