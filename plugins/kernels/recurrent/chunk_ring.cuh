// The chunked kernel's ring, and the warps that fill it with inputs, decays and scores. See chunked.cuh.
#pragma once

#include <kernels/recurrent/chunk.cuh>
#include <quixicore/sdk/cuda/pipeline.cuh>

namespace qc::kernels::recurrent {

inline constexpr int producers_barrier = 1;  // named

inline constexpr int chunk_values = 64;

struct ChunkedRun {
  static constexpr int most_stages = 3;
  static constexpr int barrier_bytes = most_stages * Ring::barrier_bytes_per_stage;

  int shortest;  // Sequences of fewer tokens are another kernel's.
  int stages;
  // Under the delta rule, [token, head]: that token's row of the solver, and then of the scores.
  char* triangles;
};

// Shared memory: | barriers | stages |
// A stage:       | Q | K | V | scores | under the delta rule, solver | decays | valid so far |
template <class Memory, bool IsDelta>
struct ChunkStage {
  using Scores = Triangle<typename Memory::T>;
  static constexpr int keys_bytes = chunk_tokens * SharedTile<Memory::width>::stride;
  static constexpr int scores_offset = 2 * keys_bytes + chunk_tokens * SharedTile<chunk_values>::stride;
  static constexpr int decays_offset = scores_offset + (IsDelta ? 2 : 1) * Scores::size;
  static constexpr int size = decays_offset + sizeof(ChunkDecays) + 16;

  uint8_t* bytes;

  QC_DEVICE ChunkStage(uint8_t* shared, const Ring& ring)
      : bytes(shared + ChunkedRun::barrier_bytes + ring.stage() * size) {}

  QC_DEVICE SharedTile<Memory::width> q() const { return {bytes}; }
  QC_DEVICE SharedTile<Memory::width> k() const { return {bytes + keys_bytes}; }
  QC_DEVICE SharedTile<chunk_values> v() const { return {bytes + 2 * keys_bytes}; }
  QC_DEVICE Scores scores() const { return {bytes + scores_offset}; }
  QC_DEVICE Scores solver() const { return {bytes + scores_offset + Scores::size}; }
  QC_DEVICE ChunkDecays& decays() const { return *reinterpret_cast<ChunkDecays*>(bytes + decays_offset); }
  QC_DEVICE bool& is_valid() const { return *reinterpret_cast<bool*>(&decays() + 1); }
};

// What both halves of a block know.
struct ChunkedBlock {
  const Recurrence& problem;
  Sequence sequence;
  int head;
  int first_row;
  uint8_t* shared = dynamic_shared();
  int warp = warp_index() % (chunk_threads / 32);  // within its half
  // Tokens by which the queries follow the keys.
  int lag = problem.is_causal ? 0 : round_up(problem.segment, chunk_tokens);
  int queries = sequence.length - problem.missing_queries;
  int end = larger(sequence.length, queries + lag);
};

template <class Memory, bool IsDelta>
struct ChunkProducer : ChunkedBlock {
  using T = typename Memory::T;
  using Stage = ChunkStage<Memory, IsDelta>;

  const ChunkedRun& run;

  QC_DEVICE void run_all(Ring loading) const {
    // One stage is being used, and one finished. A third can be on its way.
    const int ahead = run.stages > 2 ? 1 : 0;
    Ring finishing = loading;
    ComingDecays coming(problem, sequence, head, 0);
    bool is_valid = true;
    QC_ROLLED
    for (int first = -ahead * chunk_tokens; first < end; first += chunk_tokens) {
      if (first + ahead * chunk_tokens < end) {
        loading.wait_empty();
        load(Stage(shared, loading), first + ahead * chunk_tokens);
        loading.advance();
      }
      commit_copies();
      if (first < 0) continue;
      const Stage stage(shared, finishing);
      if (warp == 0) {
        stage.decays().fill(problem, coming.values(problem, sequence, is_valid));
        coming = ComingDecays(problem, sequence, head, first + chunk_tokens);
        is_valid = __all_sync(~0U, is_valid);
        if (lane_index() == 0) stage.is_valid() = is_valid;
      }
      ahead == 0 ? wait_for_copies<0>() : wait_for_copies<1>();
      if (!IsDelta && problem.is_causal) score(stage);
      finishing.full().arrive();
      finishing.advance();
    }
  }

 private:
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

  QC_DEVICE void score(Stage stage) const {
    sync_threads<producers_barrier>(chunk_threads);
    score_chunk<T>(
        stage.q(), stage.k(), stage.decays(), warp, [](float dot) { return Memory::weigh(dot); },
        [&](int i, int j, float even, float odd) {
          Triangle<T>::put_pair(stage.scores().bytes + i * Triangle<T>::stride, j, even, odd);
        });
  }
};

}  // namespace qc::kernels::recurrent
