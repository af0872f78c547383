// Attention's gradients by TMA and wgmma. Two warpgroups keep 64 rows each, and a producer warp streams the
// others through a ring. See gradient_tile.cuh.
#pragma once

#include <kernels/attention/boxed_tile.cuh>

#include "gradient_tile.cuh"
#include "head_maps.hpp"

namespace qc::attention {

template <int Width>
struct HopperBackward {
  static constexpr int rows = 128;
  static constexpr int columns = 64;
  static constexpr int consumer_warps = 8;
  static constexpr int threads = 32 * consumer_warps + 128;
  static constexpr int stages = 4;
  using Kept = BoxedTile<rows, Width>;
  using Streamed = BoxedTile<columns, Width>;
  static constexpr int terms_offset = 2 * (Kept::bytes + stages * Streamed::bytes);
  static constexpr int barriers_offset = terms_offset + stages * columns * sizeof(RowTerms);
  static constexpr int shared_bytes = barriers_offset + (stages + 1) * Ring::barrier_bytes_per_stage;
};

struct GradientMaps {
  TensorMap kept[2];
  TensorMap streamed[2];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <class T, int Width, bool ByKeys>
struct BackwardBlock {
  using Shape = HopperBackward<Width>;
  static constexpr int count = Shape::columns / 2;

  const GradientProblem& problem;
  GradientTile<ByKeys, Shape::rows, Shape::columns> tile;
  uint8_t* shared;
  Ring kept_ring;  // filled once
  Ring ring;

  QC_DEVICE BackwardBlock(const GradientProblem& launched, uint8_t* memory)
      : problem(launched),
        tile(launched),
        shared(memory),
        kept_ring(shared_address(memory) + Shape::barriers_offset, 1),
        ring(shared_address(memory) + Shape::barriers_offset + Ring::barrier_bytes_per_stage, Shape::stages) {
  }

  // By a warp.
  QC_DEVICE void produce(const GradientMaps& maps) {
    if (tile.steps > 0 && elect_one()) {
      kept_ring.full().arrive_expecting(2 * Shape::Kept::bytes);
      QC_UNROLL
      for (int i = 0; i < 2; ++i)
        kept(i).copy(maps.kept[i], problem.is_ragged(), tile.place(0), kept_ring.full());
    }
    QC_ROLLED
    for (int number = 0; number < tile.steps; ++number) {
      const auto step = tile.step(number);
      ring.wait_empty();
      QC_UNROLL
      for (int first = 0; first < (ByKeys ? Shape::columns : 0); first += 32)
        column_terms()[first + lane_index()] = tile.terms_at(tile.column_place(step, first + lane_index()));
      if (ByKeys) ring.full().arrive();
      __syncwarp();
      if (elect_one()) {
        ring.full().arrive_expecting(2 * Shape::Streamed::bytes);
        QC_UNROLL
        for (int i = 0; i < 2; ++i)
          streamed(i).copy(maps.streamed[i], problem.is_ragged(), step.first, ring.full());
      }
      __syncwarp();
      ring.advance();
    }
  }

  QC_DEVICE void consume(int warp) {
    if (tile.steps == 0) {
      const float zeros[Width / 2] = {};
      return tile.template store<T>(16 * warp, zeros, zeros);
    }
    RowTerms row_terms[2] = {};
    QC_UNROLL
    for (int half = 0; half < (ByKeys ? 0 : 2); ++half)
      row_terms[half] = tile.terms_at(tile.place(16 * warp + acc_row(half)));
    float scaled[Width / 2];
    float dv[Width / 2];
    kept_ring.wait_full();
    int number = 0;
    QC_ROLLED
    do {
      const auto step = tile.step(number);
      ring.wait_full();
      if (problem.is_ragged() && step.count < Shape::columns) {
        streamed(0).clear_from(step.count);
        streamed(1).clear_from(step.count);
      }
      float scores[count];
      float gradients[count];
      multiply(warp / 4 * 64, scores, gradients);
      tile.differentiate(step, 16 * warp, ByKeys ? column_terms() : row_terms, scores, gradients);
      accumulate(scores, gradients, number > 0, scaled, dv);
      ByKeys ? ring.empty(ring.stage()).arrive() : ring.release();
      ring.advance();
    } while (++number < tile.steps);
    tile.template store<T>(16 * warp, scaled, dv);
  }

 private:
  [[nodiscard]] QC_DEVICE typename Shape::Kept kept(int which) const {
    return {shared + which * Shape::Kept::bytes};
  }

  [[nodiscard]] QC_DEVICE typename Shape::Streamed streamed(int which) const {
    return {shared + 2 * Shape::Kept::bytes + (2 * ring.stage() + which) * Shape::Streamed::bytes};
  }

  [[nodiscard]] QC_DEVICE RowTerms* column_terms() const {
    return reinterpret_cast<RowTerms*>(shared + Shape::terms_offset) + ring.stage() * Shape::columns;
  }

  QC_DEVICE void multiply(int first_row, float (&scores)[count], float (&gradients)[count]) const {
    wgmma_fence();
    QC_UNROLL
    for (int i = 0; i < Width / 16; ++i)
      wgmma(T{}, scores, kept(0).columns(i, first_row), streamed(0).columns(i), i > 0);
    QC_UNROLL
    for (int i = 0; i < Width / 16; ++i)
      wgmma(T{}, gradients, kept(1).columns(i, first_row), streamed(1).columns(i), i > 0);
    wgmma_commit();
    wgmma_wait<0>();
    pin_acc(scores);
    pin_acc(gradients);
  }

  QC_DEVICE void accumulate(const float (&probabilities)[count], const float (&gradients)[count], bool keep,
                            float (&scaled)[Width / 2], float (&dv)[Width / 2]) const {
    constexpr int steps = Shape::columns / 16;
    uint32_t operands[2][steps][4];
    QC_UNROLL
    for (int i = 0; i < steps; ++i) {
      acc_as_operand<T>(gradients, i, operands[0][i]);
      if (ByKeys) acc_as_operand<T>(probabilities, i, operands[1][i]);
    }
    wgmma_fence();
    QC_UNROLL
    for (int i = 0; i < steps; ++i) {
      wgmma(Untransposed<T>{}, scaled, operands[0][i], streamed(0).rows(i), keep || i > 0);
      if (ByKeys) wgmma(Untransposed<T>{}, dv, operands[1][i], streamed(1).rows(i), keep || i > 0);
    }
    wgmma_commit();
    wgmma_wait<0>();
    pin_acc(scaled);
    if (ByKeys) pin_acc(dv);
  }
};
#endif

template <class T, int Width, bool ByKeys>
__global__ void __launch_bounds__(HopperBackward<Width>::threads, 1)
    attention_backward_sm90(const __grid_constant__ GradientProblem problem,
                            const __grid_constant__ GradientMaps maps) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr int consumers = HopperBackward<Width>::consumer_warps;
  let_next_kernel_start();
  wait_for_previous_kernel();
  problem.mark_stray_gradients(ByKeys);
  BackwardBlock<T, Width, ByKeys> block(problem, dynamic_shared());
  if (block.tile.count == 0) return;
  const int warp = warp_index();
  if (warp == 0) block.kept_ring.init(1, consumers);
  // Each lane answers for the terms that it writes or reads.
  if (warp == 1) block.ring.init(ByKeys ? 33 : 1, ByKeys ? 32 / releasing_lanes * consumers : consumers);
  __syncthreads();
  if (warp >= consumers) {
    shrink_registers<40>();
    if (warp == consumers) block.produce(maps);
  } else {
    grow_registers<232>();
    block.consume(warp);
  }
#endif
}

}  // namespace qc::attention
