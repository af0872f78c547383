// Launches the Hopper main loop.
#pragma once

#include <kernels/qgemm/heuristics/choice.hpp>
#include <kernels/qgemm/params.hpp>
#include <kernels/qgemm/spreading.hpp>

namespace qc::kernels {

// Whether store_directly() can finish it.
inline bool has_plain_end(const Problem& problem) {
  const EpilogueParams& epilogue = problem.epilogue;
  const auto is_plain = [](const Matrix& matrix) {
    return matrix.bias.data == nullptr && matrix.w.info.rows % n_tile_rows == 0 &&
           (reinterpret_cast<uintptr_t>(matrix.y.data) | 2 * matrix.y.stride) % 16 == 0;
  };
  using enum Activation::Kind;
  return (epilogue.mode == EpilogueParams::Mode::store || problem.gated()) &&
         epilogue.glu.activation.kind == (problem.gated() ? sigmoid_weighted : none) &&
         epilogue.y_dtype != QC_F32 && epilogue.token_scale == nullptr && epilogue.residual.data == nullptr &&
         !problem.has_outer_scale &&
         std::all_of(problem.matrices, problem.matrices + problem.matrix_count, is_plain);
}

inline void launch_hopper(const Call& call, const PlannedGpu& gpu, const GpuKernel<HopperParams>& kernel,
                          const GemmChoice& choice, Problem& problem, const Int8Scales& scales) {
  const HopperConfig& config = choice.hopper;
  const bool stores_directly = choice.expands && config.split_k == 1 && has_plain_end(problem);
  // The copy engine is slow to fill rows that lie past the end of x, so the tiles are made equal.
  const HopperSchedule schedule(
      problem.cut_tokens(even_tile_length(problem.block_tokens, config.shape.tokens)), config);
  const int bytes = config.shape.is_int8 ? 1 : 2;
  const TensorMap x = make_tensor_map(gpu.ordinal, {problem.x.data, bytes, problem.tokens, problem.cols,
                                                    bytes * problem.x.stride, schedule.box_rows});
  const uint32_t clusters = config.persistent_blocks > 0
                                ? smaller<uint32_t>(schedule.tiles, config.persistent_blocks)
                                : schedule.tiles;
  kernel.launch(
      call,
      spread(call, gpu,
             {dim3(clusters * config.split_k), config.threads(), config.shared_bytes(),
              config.split_k * config.multicast, true}),
      {problem, config, schedule, scales, stores_directly, {call.launch().next_weights, problem}, x});
}

}  // namespace qc::kernels
