// Shares out decoding evenly, whatever the sequences' lengths, which only the device knows.
//
// A unit is some query heads that share a KV head, and a team has one worker for each unit. Its workers read
// the same pages at about the same time. All sequences' tiles of keys are laid end to end, and each team
// takes an equal run of them. It leaves a part in the workspace for each sequence in its run, and merge_parts
// joins a sequence's parts in order.
#pragma once

#include <quixicore/sdk/detail/attention/key_tiles.cuh>

#include "problems.hpp"

namespace qc::serving {

struct Sharers {
  int32_t first;
  int32_t count;
};

struct DecodeSchedule {
  int32_t teams;
  int32_t units;  // of a sequence
  int32_t units_per_kv_head;
  int32_t unit_rows;
  int32_t least_tiles;  // Shorter runs would spend more on their partial results than they save.
  int32_t query_heads;
  int32_t part_width;
  Sharers* sharers;  // of each sequence
  RowMass* part_masses;
  float* part_sums;
  unsigned long long* trace;

  // Each new part is a new team's or a new sequence's, so no two have the same sum.
  [[nodiscard]] QC_HD int64_t part_row(int team, int batch, int head) const {
    return (int64_t{team} + batch) * query_heads + head;
  }
};

QC_DEVICE void TRACE(const DecodeSchedule& s, int slot) {
  if (s.trace == nullptr || threadIdx.x != 0 || blockIdx.x >= 512) return;
  unsigned long long t;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(t));
  s.trace[slot * 512 + blockIdx.x] = t;
}

// A worker's tiles, sequence by sequence. All lanes of a warp make it together.
template <int TileKeys>
class Segments {
 public:
  QueryRows rows;
  KeyRange keys;

  QC_DEVICE Segments(const AttentionProblem& problem, const DecodeSchedule& schedule, int worker)
      : problem_(problem),
        schedule_(schedule),
        team_(worker / schedule.units),
        unit_(worker % schedule.units) {
    int64_t total = 0;
    QC_ROLLED
    for (int batch = lane_index(); batch < problem.queries.count; batch += 32)
      total += tiles_of(sequence_of(batch));
    total = warp_reduce(total, Add{});
    share_ = choose_share(total);
    left_ = clamped<int64_t>(total - team_ * share_, 0, share_);
    if (left_ > 0) seek(team_ * share_);
  }

  QC_DEVICE bool next() {
    if (left_ == 0) return false;
    const Sequence sequence = sequence_of(batch_);
    const int tiles = tiles_of(sequence);
    const auto taken = static_cast<int>(smaller<int64_t>(left_, tiles - tile_));
    const KeyRange all = problem_.visible_keys(sequence, 0, 0);
    keys = uniform_range(
        {all.begin + tile_ * TileKeys, smaller(all.end, all.begin + (tile_ + taken) * TileKeys)});
    rows = QueryRows::of(problem_, sequence, unit_ / schedule_.units_per_kv_head,
                         unit_ % schedule_.units_per_kv_head * schedule_.unit_rows, schedule_.unit_rows);
    if (tile_ == 0 && unit_ == 0 && lane_index() == 0) {
      const auto share = static_cast<int>(smaller<int64_t>(share_, tiles));
      schedule_.sharers[batch_] = {team_, 1 + ceil_div(tiles - taken, share)};
    }
    left_ -= taken;
    tile_ = 0;
    ++batch_;
    return true;
  }

  // Of a row of the unit, in the current segment's part.
  [[nodiscard]] QC_DEVICE float* part_sums(int row) const {
    return schedule_.part_sums + part_row(row) * schedule_.part_width;
  }

  // For that many halves of the 16 rows from first_row on.
  template <int Halves = 2>
  QC_DEVICE void store_masses(const RunningSoftmax& softmax, int first_row = 0) const {
    QC_UNROLL
    for (int half = 0; half < Halves; ++half) {
      const RowMass mass = softmax.mass(half);
      if (first_row + sum_row(half) < rows.count)
        schedule_.part_masses[part_row(first_row + sum_row(half))] = mass;
    }
  }

  // For sums that are the columns from first_column on.
  template <int Count>
  QC_DEVICE void store_sums(const float (&sums)[Count], int first_row = 0, int first_column = 0) const {
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      if (first_row + sum_row(half) >= rows.count) continue;
      float* to = part_sums(first_row + sum_row(half)) + first_column + sum_column(0);
      QC_UNROLL
      for (int e = 2 * half; e < Count; e += 4)
        *reinterpret_cast<float2*>(to + e / 4 * 8) = {sums[e], sums[e + 1]};
    }
  }

 private:
  [[nodiscard]] QC_DEVICE int64_t part_row(int row) const {
    return schedule_.part_row(team_, rows.sequence.batch, rows.kv_head * problem_.group + rows.first + row);
  }

  [[nodiscard]] QC_DEVICE Sequence sequence_of(int batch) const {
    return problem_.paged_sequence(batch, {0, 1});
  }

  // At least one, so that an empty sequence gets its output too.
  [[nodiscard]] QC_DEVICE int tiles_of(const Sequence& sequence) const {
    const KeyRange all = problem_.visible_keys(sequence, 0, 0);
    return larger(ceil_div(all.end - all.begin, TileKeys), 1);
  }

  // A run that is a little longer is the quicker if it ends where sequences of the mean length do.
  [[nodiscard]] QC_DEVICE int64_t choose_share(int64_t total) const {
    const int sequences = problem_.queries.count;
    const int64_t even = ceil_div<int64_t>(total, schedule_.teams);
    const auto mean = static_cast<int>(ceil_div<int64_t>(total, sequences));
    const int64_t fitted = sequences > schedule_.teams ? int64_t{mean} * ceil_div(sequences, schedule_.teams)
                                                       : ceil_div(mean, schedule_.teams / sequences);
    return larger<int64_t>(fitted <= even + even / 16 + 2 ? fitted : even, schedule_.least_tiles);
  }

  QC_DEVICE void seek(int64_t position) {
    QC_ROLLED
    for (int first = 0;; first += 32) {
      const int batch = first + lane_index();
      int64_t end = batch < problem_.queries.count ? tiles_of(sequence_of(batch)) : 0;
      QC_UNROLL
      for (int distance = 1; distance < 32; distance *= 2) {
        const int64_t before = __shfl_up_sync(~0U, end, distance);
        if (lane_index() >= distance) end += before;
      }
      const int passed = __popc(__ballot_sync(~0U, end <= position));
      if (passed > 0) position -= __shfl_sync(~0U, end, passed - 1);
      if (passed == 32) continue;
      batch_ = first + passed;
      tile_ = static_cast<int>(position);
      return;
    }
  }

  const AttentionProblem& problem_;
  const DecodeSchedule& schedule_;
  int team_, unit_;
  int64_t share_, left_;
  int batch_ = 0, tile_ = 0;
};

}  // namespace qc::serving
