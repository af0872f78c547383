// The recurrence on tensor cores, 64 tokens at a time. A block takes 64 rows of one head's S through all the
// chunks. Four of its warps keep 16 each as their accumulators, so the state never leaves the registers, and
// four more do all that needs no state (chunk_ring.cuh). With tokens as columns, and P the scores within the
// chunk:
//
//   U = V, or (V - S * K * decay) * solver under the delta rule
//   O = S * Q * decay + U * P
//   S = S * decay + (U * decay) * transpose(K)
#pragma once

#include <kernels/recurrent/chunk_ring.cuh>

namespace qc::kernels::recurrent {

// A warp's rows of S, for keys of up to Width columns.
template <class Type, int Width>
struct PlainMemory {
  using T = Type;
  static constexpr int width = Width;

  float state[Width / 2] = {};

  QC_DEVICE static float weigh(float dot) { return dot; }

  // visit(value, row, column, what it is multiplied by when stored)
  template <class Visit>
  QC_DEVICE void for_each(Visit visit) {
    QC_UNROLL
    for (int e = 0; e < Width / 2; ++e) visit(state[e], acc_row(acc_half(e)), acc_column(e), 1.0F);
  }

  QC_DEVICE void recall(float (&acc)[32], SharedTile<Width> keys) const {
    QC_UNROLL
    for (int step = 0; step < Width / 16; ++step) {
      const auto left = Fragment<T>::of_acc(state, step);
      QC_UNROLL
      for (int group = 0; group < 4; ++group)
        add_fragments(acc, group, left, Fragment<T>::template load<false>(keys.from(16 * group, 16 * step)));
    }
  }

  QC_DEVICE void remember(const float (&values)[32], SharedTile<Width> keys, const ChunkDecays& decays) {
    QC_UNROLL
    for (float& each : state) each *= decays.since_start[chunk_tokens - 1];
    QC_UNROLL
    for (int step = 0; step < 4; ++step) {
      const auto left = Fragment<T>::of(
          [&](int i) { return values[8 * step + i] * decays.until_end[acc_column(8 * step + i)]; });
      QC_UNROLL
      for (int group = 0; group < Width / 16; ++group)
        add_fragments(state, group, left, Fragment<T>::template load<true>(keys.from(16 * step, 16 * group)));
    }
  }
};

// By a warp, for its 16 rows. It is called, so that it holds no register during the main loop.
__device__ __noinline__ inline void spoil_outputs(const Recurrence& problem, Sequence sequence, int head,
                                                  int first_row) {
  __syncwarp();  // Other lanes have written these outputs.
  if (lane_index() < smaller(problem.value_length - first_row, 16))
    problem.spoil_outputs(sequence, head, first_row + lane_index());
}

template <class Memory, bool IsDelta>
struct ChunkConsumer : ChunkedBlock {
  using T = typename Memory::T;
  using Stage = ChunkStage<Memory, IsDelta>;

  Memory memory{};

  QC_DEVICE void run_all(Ring ring) {
    if (sequence.has_state)
      for_each_state(problem.state_in, [](float& own, float given, float) { own = given; });
    bool is_valid = true;
    QC_ROLLED
    for (int first = 0; first < end; first += chunk_tokens) {
      const Stage stage(shared, ring);
      ring.wait_full();
      is_valid = stage.is_valid();
      if (rows_left() > 0) step(stage, stage.decays(), first);
      ring.release();
      ring.advance();
    }
    if (!is_valid) return spoil_outputs(problem, sequence, head, first_row + 16 * warp);
    if (!problem.state_out.present()) return;
    for_each_state(problem.state_out,
                   [&](float own, float& kept, float factor) { kept = own * factor * problem.state_scale; });
  }

 private:
  QC_DEVICE int rows_left() const { return problem.value_length - first_row - 16 * warp; }

  template <class Visit>
  QC_DEVICE void for_each_state(const View& stored, Visit visit) {
    memory.for_each([&](float& own, int row, int column, float factor) {
      if (row < rows_left() && column < problem.features())
        visit(own, stored.at<float>(sequence.slot, head, first_row + 16 * warp + row, column), factor);
    });
  }

  QC_DEVICE void step(Stage stage, const ChunkDecays& decays, int first) {
    const bool reads = first >= lag && first - lag < queries;
    float outputs[32] = {};
    if (reads) memory.recall(outputs, stage.q());
    float values[32];
    find_values(values, stage, decays);
    if (problem.is_causal) {
      QC_UNROLL
      for (int e = 0; e < 32; ++e) outputs[e] *= decays.since_start[acc_column(e)];
      stage.scores().add_weighted(outputs, values);
    }
    if (reads) store(outputs, stage.v().from(0, 16 * warp), first - lag);
    if (first < sequence.length) memory.remember(values, stage.k(), decays);
  }

  QC_DEVICE void find_values(float (&values)[32], Stage stage, const ChunkDecays& decays) const {
    const int lane = lane_index();
    QC_UNROLL
    for (int group = 0; group < 4; ++group) {
      uint32_t pairs[4];
      load_transposed_matrices(
          pairs,
          stage.v().from(16 * group + lane % 8 + lane / 16 * 8, 16 * warp + lane / 8 % 2 * 8).address());
      QC_UNROLL
      for (int i = 0; i < 8; ++i) values[8 * group + i] = half_of<T>(pairs[i / 2], i % 2);
    }
    if constexpr (IsDelta) {
      float errors[32] = {};
      memory.recall(errors, stage.k());
      QC_UNROLL
      for (int e = 0; e < 32; ++e) {
        errors[e] = fmaf(-errors[e], decays.since_start[acc_column(e)], values[e]);
        values[e] = 0;
      }
      stage.solver().add_weighted(values, errors);
    }
  }

  // 16-bit outputs turn around in the warp's own columns of V, which it has read.
  QC_DEVICE void store(const float (&outputs)[32], SharedTile<chunk_values> own, int first) const {
    char* const corner = problem.values(problem.o, sequence, first, head).data +
                         (first_row + 16 * warp) * float_bytes(problem.o.dtype);
    const auto inside = [&](int token, int row) { return first + token < queries && row < rows_left(); };
    if (!IsDelta && problem.o.dtype == QC_F32) {
      QC_UNROLL
      for (int e = 0; e < 32; ++e) {
        const int row = acc_row(acc_half(e));
        if (inside(acc_column(e), row))
          reinterpret_cast<float*>(corner + acc_column(e) * problem.o.strides[1])[row] =
              outputs[e] * problem.scale;
      }
      return;
    }
    __syncwarp();
    QC_UNROLL
    for (int e = 0; e < 32; e += 2) {
      const uint32_t pair = T::pack(outputs[e] * problem.scale, outputs[e + 1] * problem.scale);
      *reinterpret_cast<uint16_t*>(own.at(acc_column(e), acc_row(acc_half(e)))) = pair;
      *reinterpret_cast<uint16_t*>(own.at(acc_column(e + 1), acc_row(acc_half(e)))) = pair >> 16;
    }
    __syncwarp();
    QC_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int token = 16 * i + lane_index() / 2;
      const int row = lane_index() % 2 * 8;
      if (inside(token, row))
        *reinterpret_cast<uint4*>(corner + token * problem.o.strides[1] + 2 * row) =
            *reinterpret_cast<uint4*>(own.at(token, row));
    }
  }
};

template <class Memory, bool IsDelta>
__global__ void __launch_bounds__(2 * chunk_threads)
    run_in_chunks(const __grid_constant__ Recurrence problem, const __grid_constant__ ChunkedRun run) {
  const Ring ring(shared_address(dynamic_shared()), run.stages);
  if (warp_index() == 0) ring.init(chunk_threads, chunk_threads / 32);
  __syncthreads();
  wait_for_previous_kernel();
  const uint32_t parts = ceil_div(problem.value_length, chunk_values);
  Sequence sequence = problem.sequence(problem.checked_batch(), blockIdx.x / parts / problem.heads);
  sequence.first = uniform(sequence.first);
  sequence.length = uniform(sequence.length);
  if (sequence.length < run.shortest) return;
  const ChunkedBlock block{problem, sequence, static_cast<int>(blockIdx.x / parts % problem.heads),
                           static_cast<int>(blockIdx.x % parts) * chunk_values};
  if (warp_index() < chunk_threads / 32) return ChunkConsumer<Memory, IsDelta>{block}.run_all(ring);
  ChunkProducer<Memory, IsDelta>{block, run}.run_all(ring);
}

}  // namespace qc::kernels::recurrent
