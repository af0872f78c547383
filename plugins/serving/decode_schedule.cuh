// Split-KV decoding. It shares out the keys evenly, whatever the sequences' lengths, which only the device
// knows.
//
// A head group is some query heads that share a KV head, and a split has one worker for each head group. Its
// workers read the same pages at about the same time. All sequences' tiles of keys are laid end to end, and
// each split takes an equal run of them. It leaves a part in the workspace for each sequence in its run, and
// merge_parts joins a sequence's parts in order.
#pragma once

#include <kernels/attention/key_tiles.cuh>
#include <quixicore/sdk/cuda/scan.cuh>

#include "parts.cuh"
#include "problems.hpp"

namespace qc::serving {

// The splits that have parts of a sequence.
struct alignas(8) SplitRange {
  int32_t first;
  int32_t last;
};

struct DecodeSchedule {
  int32_t splits;
  int32_t head_groups;  // of a sequence
  int32_t head_groups_per_kv_head;
  int32_t head_rows;
  int32_t least_tiles;  // Shorter runs would spend more on their partial results than they save.
  int32_t query_heads;
  int32_t part_width;
  int32_t sequences_per_split;
  Divisor by_splits, by_head_groups, by_head_groups_per_kv_head, by_sequences, by_splits_per_sequence;
  bool has_split_blocks;  // A block has several workers, which are always of one split.
  SplitRange* split_ranges;
  RowMass* part_masses;
  float* part_acc;

  // Each new part is a new split's or a new sequence's, so no two have the same sum.
  [[nodiscard]] QC_HD int64_t part_row(int split, int batch, int head) const {
    return (int64_t{split} + batch) * query_heads + head;
  }
};

// A worker's tiles, sequence by sequence. All lanes of a warp make it together.
template <int TileKeys, bool MayBeMasked = false>
class Segments {
 public:
  QueryRows rows;
  KeyRange keys;

  // A speculative walk, which serves to prefetch, writes nothing, and may read lengths that are still being
  // written.
  QC_DEVICE Segments(const AttentionProblem& problem, const DecodeSchedule& schedule, int worker,
                     bool is_speculative = false)
      : problem_(problem),
        schedule_(schedule),
        split_(schedule.by_head_groups.quotient(worker)),
        head_group_(worker - split_ * schedule.head_groups),
        is_speculative_(is_speculative) {
    // Each lane counts the tiles of some neighbouring sequences.
    const int each = ceil_div(problem.queries.count, 32);
    const int first = lane_index() * each;
    int own = 0;
#pragma unroll 4
    for (int batch = first; batch < smaller(first + each, problem.queries.count); ++batch)
      own += tiles_of(sequence_of(batch));
    const int end = sum_up_to_lane(own);
    const int total = __shfl_sync(~0U, end, 31);
    share_ = choose_share(total);
    const int position = split_ * share_;
    left_ = clamped(total - position, 0, share_);
    if (left_ == 0) return;
    const int lane = __popc(__ballot_sync(~0U, end <= position));
    batch_ = lane * each;
    tile_ = position - __shfl_sync(~0U, end - own, lane);
    if (each > 1) seek();
  }

  QC_DEVICE bool next() {
    if (left_ == 0 || batch_ >= problem_.queries.count) return false;
    const Sequence sequence = sequence_of(batch_, is_speculative_ ? Faults{} : problem_.faults);
    const int tiles = tiles_of(sequence);
    const int taken = smaller(left_, tiles - tile_);
    const KeyRange all = problem_.visible_keys(sequence, 0, 0);
    keys = uniform_range(
        {all.begin + tile_ * TileKeys, smaller(all.end, all.begin + (tile_ + taken) * TileKeys)});
    const int kv_head = schedule_.by_head_groups_per_kv_head.quotient(head_group_);
    rows = QueryRows::of(problem_, sequence, kv_head,
                         (head_group_ - kv_head * schedule_.head_groups_per_kv_head) * schedule_.head_rows,
                         schedule_.head_rows);
    if (!is_speculative_ && head_group_ == 0 && lane_index() == 0) {
      if (tile_ == 0) schedule_.split_ranges[batch_].first = split_;
      if (tile_ + taken == tiles) schedule_.split_ranges[batch_].last = split_;
    }
    left_ -= taken;
    tile_ = 0;
    ++batch_;
    return true;
  }

  // The current segment's.
  [[nodiscard]] QC_DEVICE Part part() const {
    const int64_t row =
        schedule_.part_row(split_, rows.sequence.batch, rows.kv_head * problem_.group + rows.first);
    return {schedule_.part_masses + row, schedule_.part_acc + row * schedule_.part_width,
            schedule_.part_width, rows.count};
  }

 private:
  // Only the worker that takes a sequence reports it, so counting tiles needs no branch.
  [[nodiscard]] QC_DEVICE Sequence sequence_of(int batch, const Faults& reported = {}) const {
    return problem_.decoding_sequence<MayBeMasked>(batch, reported);
  }

  // At least one, so that an empty sequence gets its output too.
  [[nodiscard]] QC_DEVICE int tiles_of(const Sequence& sequence) const {
    const KeyRange all = problem_.visible_keys(sequence, 0, 0);
    return larger(ceil_div(all.end - all.begin, TileKeys), 1);
  }

  // A run that is a little longer is the quicker if it ends where sequences of the mean length do.
  [[nodiscard]] QC_DEVICE int choose_share(int total) const {
    const int even = schedule_.by_splits.quotient(total - 1) + 1;
    const int mean = schedule_.by_sequences.quotient(total - 1) + 1;
    const int fitted =
        (schedule_.by_splits_per_sequence.quotient(mean - 1) + 1) * schedule_.sequences_per_split;
    return larger(fitted <= even + even / 16 + 2 ? fitted : even, schedule_.least_tiles);
  }

  // Moves on to the sequence that holds tile_.
  QC_DEVICE void seek() {
    int passed = 32;
    QC_ROLLED
    while (passed == 32 && batch_ < problem_.queries.count) {
      const int batch = batch_ + lane_index();
      const int end = sum_up_to_lane(batch < problem_.queries.count ? tiles_of(sequence_of(batch)) : 0);
      passed = __popc(__ballot_sync(~0U, end <= tile_));
      if (passed > 0) tile_ -= __shfl_sync(~0U, end, passed - 1);
      batch_ += passed;
    }
  }

  const AttentionProblem& problem_;
  const DecodeSchedule& schedule_;
  int split_, head_group_;
  bool is_speculative_;
  int share_, left_;
  int batch_ = 0, tile_ = 0;
};

}  // namespace qc::serving
