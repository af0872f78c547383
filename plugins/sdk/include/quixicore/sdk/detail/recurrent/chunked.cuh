// The recurrence on tensor cores, 64 tokens at a time. A block takes 64 rows of one head's S through all the
// chunks, and each warp keeps 16 of them as its sums, so the state never leaves the registers. With tokens as
// columns, and P the scores within the chunk:
//
//   U = V, or (V - S * K * decay) * solver under the delta rule
//   O = S * Q * decay + U * P
//   S = S * decay + (U * decay) * transpose(K)
#pragma once

#include <quixicore/sdk/detail/recurrent/chunk.cuh>

namespace qc::sdk::recurrent {

inline constexpr int chunk_values = 64;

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
    for (int e = 0; e < Width / 2; ++e) visit(state[e], sum_row(sum_half(e)), sum_column(e), 1.0F);
  }

  QC_DEVICE void recall(float (&sums)[32], SharedTile<Width> keys) const {
    QC_UNROLL
    for (int step = 0; step < Width / 16; ++step) {
      const auto left = Fragment<T>::of_sums(state, step);
      QC_UNROLL
      for (int group = 0; group < 4; ++group)
        add_fragments(sums, group, left, Fragment<T>::template load<false>(keys.from(16 * group, 16 * step)));
    }
  }

  QC_DEVICE void remember(const float (&values)[32], SharedTile<Width> keys, const ChunkDecays& decays) {
    QC_UNROLL
    for (float& each : state) each *= decays.since_start[chunk_tokens - 1];
    QC_UNROLL
    for (int step = 0; step < 4; ++step) {
      const auto left = Fragment<T>::of(
          [&](int i) { return values[8 * step + i] * decays.until_end[sum_column(8 * step + i)]; });
      QC_UNROLL
      for (int group = 0; group < Width / 16; ++group)
        add_fragments(state, group, left, Fragment<T>::template load<true>(keys.from(16 * step, 16 * group)));
    }
  }
};

struct ChunkedRun {
  int shortest;  // Sequences of fewer tokens are another kernel's.
  int stages;    // 2, or 1 where they do not fit
  // Under the delta rule, [token, head]: that token's row of the solver, and then of the scores.
  char* triangles;
};

// Shared memory: | the warps' decays | scores, unless they are loaded | stages |
// A stage:       | Q | K | V | under the delta rule, solver and scores |
template <class Memory, bool IsDelta>
struct ChunkedLayout {
  using Scores = Triangle<typename Memory::T>;
  static constexpr int keys_bytes = chunk_tokens * SharedTile<Memory::width>::stride;
  static constexpr int inputs_bytes = 2 * keys_bytes + chunk_tokens * SharedTile<chunk_values>::stride;
  static constexpr int stage_bytes = inputs_bytes + (IsDelta ? 2 * Scores::size : 0);
  static constexpr int decays_bytes = chunk_threads / 32 * sizeof(ChunkDecays);
  static constexpr int fixed_bytes = decays_bytes + (IsDelta ? 0 : Scores::size);

  uint8_t* shared;
  uint8_t* stage;

  QC_DEVICE ChunkedLayout(uint8_t* memory, int index)
      : shared(memory), stage(memory + fixed_bytes + index * stage_bytes) {}

  QC_DEVICE SharedTile<Memory::width> q() const { return {stage}; }
  QC_DEVICE SharedTile<Memory::width> k() const { return {stage + keys_bytes}; }
  QC_DEVICE SharedTile<chunk_values> v() const { return {stage + 2 * keys_bytes}; }
  QC_DEVICE Scores solver() const { return {stage + inputs_bytes}; }
  QC_DEVICE Scores scores() const {
    return {IsDelta ? solver().bytes + Scores::size : shared + decays_bytes};
  }
};

template <class Memory, bool IsDelta>
struct ChunkedBlock {
  using T = typename Memory::T;
  using Stage = ChunkedLayout<Memory, IsDelta>;

  const Recurrence& problem;
  const ChunkedRun& run;
  Sequence sequence;
  int head;
  int first_row;  // of the block
  int warp = warp_index();
  // Tokens by which the queries follow the keys.
  int lag = problem.is_causal ? 0 : round_up(problem.segment, chunk_tokens);
  int queries = sequence.length - problem.missing_queries;
  bool is_valid = true;
  Memory memory{};

  QC_DEVICE void run_all() {
    if (sequence.has_state)
      for_each_state(problem.state_in, [](float& own, float given, float) { own = given; });
    uint8_t* const shared = dynamic_shared();
    ChunkDecays& decays = reinterpret_cast<ChunkDecays*>(shared)[warp];
    const int end = larger(sequence.length, queries + lag);
    const int ahead = (run.stages - 1) * chunk_tokens;
    const auto stage = [&](int first) { return Stage(shared, first / chunk_tokens & (run.stages - 1)); };
    float2 stored = load_decays(problem, sequence, head, 0, is_valid);
    QC_ROLLED
    for (int first = -ahead; first < end; first += chunk_tokens) {
      wait_for_all_copies();
      __syncthreads();
      if (first + ahead < end) load(stage(first + ahead), first + ahead);
      if (first < 0) continue;
      decays.fill(problem, stored);
      stored = load_decays(problem, sequence, head, first + chunk_tokens, is_valid);
      if (ahead == 0) {
        wait_for_all_copies();
        __syncthreads();
      }
      step(stage(first), decays, first);
    }
    if (__any_sync(~0U, !is_valid) || !problem.state_out.present()) return;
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

  QC_DEVICE void load(Stage to, int first) const {
    const int count = sequence.length - first;
    load_chunk(to.q(), problem.keys(problem.q, sequence, first - lag, head).data, problem.q.strides[1],
               first >= lag ? queries - (first - lag) : 0, problem.key_length);
    load_chunk(to.k(), problem.keys(problem.k, sequence, first, head).data, problem.k.strides[1], count,
               problem.key_length);
    load_chunk(to.v(), problem.values(problem.v, sequence, first, head).data + 2 * first_row,
               problem.v.strides[1], count, problem.value_length - first_row);
    if constexpr (IsDelta) {
      constexpr int bytes = Triangle<T>::row_bytes;
      const int64_t stride = int64_t{2} * bytes * problem.heads;
      const char* from = run.triangles + (sequence.first + first) * stride + 2 * bytes * head;
      load_chunk_rows<bytes>(to.solver().bytes, Triangle<T>::stride, from, stride, count, bytes);
      load_chunk_rows<bytes>(to.scores().bytes, Triangle<T>::stride, from + bytes, stride, count, bytes);
    }
  }

  QC_DEVICE void step(Stage stage, const ChunkDecays& decays, int first) {
    const bool makes_scores = !IsDelta && problem.is_causal;
    const bool reads = first >= lag && first - lag < queries;
    if (makes_scores) {
      score_chunk<T>(
          stage.q(), stage.k(), decays, warp, [](float dot) { return Memory::weigh(dot); },
          [&](int i, int j, float even, float odd) {
            Triangle<T>::put_pair(stage.scores().bytes + i * Triangle<T>::stride, j, even, odd);
          });
    }
    float outputs[32] = {};
    if (reads && rows_left() > 0) memory.recall(outputs, stage.q());
    if (makes_scores) __syncthreads();
    if (rows_left() <= 0) return;
    float values[32];
    find_values(values, stage, decays);
    if (problem.is_causal) {
      QC_UNROLL
      for (int e = 0; e < 32; ++e) outputs[e] *= decays.since_start[sum_column(e)];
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
        errors[e] = fmaf(-errors[e], decays.since_start[sum_column(e)], values[e]);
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
        const int row = sum_row(sum_half(e));
        if (inside(sum_column(e), row))
          reinterpret_cast<float*>(corner + sum_column(e) * problem.o.strides[1])[row] =
              outputs[e] * problem.scale;
      }
      return;
    }
    __syncwarp();
    QC_UNROLL
    for (int e = 0; e < 32; e += 2) {
      const uint32_t pair = T::pack(outputs[e] * problem.scale, outputs[e + 1] * problem.scale);
      *reinterpret_cast<uint16_t*>(own.at(sum_column(e), sum_row(sum_half(e)))) = pair;
      *reinterpret_cast<uint16_t*>(own.at(sum_column(e + 1), sum_row(sum_half(e)))) = pair >> 16;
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
__global__ void __launch_bounds__(chunk_threads)
    run_in_chunks(const __grid_constant__ Recurrence problem, const __grid_constant__ ChunkedRun run) {
  wait_for_previous_kernel();
  const uint32_t parts = ceil_div(problem.value_length, chunk_values);
  const Sequence sequence = problem.sequence(blockIdx.x / parts / problem.heads);
  if (sequence.length < run.shortest) return;
  ChunkedBlock<Memory, IsDelta>{problem, run, sequence, static_cast<int>(blockIdx.x / parts % problem.heads),
                                static_cast<int>(blockIdx.x % parts) * chunk_values}
      .run_all();
}

}  // namespace qc::sdk::recurrent
