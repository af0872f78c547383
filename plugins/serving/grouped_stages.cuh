// How the tiles of grouped_decode reach shared memory. A stage has 32 keys' codes, their values' codes, and
// Rows::extra_bytes for each warp.
//
//   fetch(wanted, place)  Starts on the next tile, in which the lane's key is at that place.
//   use(body)             Calls body(stage) for the tile before that.
#pragma once

#include <quixicore/sdk/cuda/pipeline.cuh>

#include "row_copies.cuh"

namespace qc::serving {

// One head's.
struct GroupStage {
  const uint8_t* codes;
  const uint8_t* extra;
};

// Against bank conflicts.
QC_HD constexpr int padded_stride(int bytes) { return 16 * (ceil_div(bytes, 16) | 1); }

// Two that a warp has to itself.
template <class Rows>
class WarpStages {
  static constexpr int code_bytes = 64 * Rows::stride, stage_bytes = code_bytes + Rows::extra_bytes;

 public:
  static constexpr int least_in_block = 1, most_in_block = 4;
  static constexpr int shared_bytes = 2 * stage_bytes + Rows::table_bytes;  // for each warp

  QC_DEVICE explicit WarpStages(const typename Rows::Problem& problem) : problem_(problem) {}

  [[nodiscard]] QC_DEVICE uint8_t* table() const { return memory_ + 2 * stage_bytes; }

  QC_DEVICE void fetch(bool wanted, RowPlace place) {
    coming_ = stage_bytes - coming_;
    if (wanted) {
      Rows::copy_codes(memory_ + coming_, problem_, place);
      Rows::copy_extra(memory_ + coming_ + code_bytes, problem_, place);
    }
    commit_copies();
  }

  template <class Body>
  QC_DEVICE void use(Body body) const {
    wait_for_copies<1>();
    __syncwarp();
    const uint8_t* const stage = memory_ + stage_bytes - coming_;
    body(GroupStage{stage, stage + code_bytes});
    __syncwarp();
  }

 private:
  const typename Rows::Problem& problem_;
  uint8_t* memory_ = dynamic_shared() + warp_index() * shared_bytes;
  int coming_ = 0;
};

// For heads that lie side by side. One head's codes are a fraction of a line, and copying such pieces stalls
// the loads from shared memory. So a block's warps take neighbouring heads, and each copies a few keys for
// them all. A third stage lets them drift apart by a tile.
template <class Rows>
class BlockStages {
  static constexpr int heads = Rows::heads, stages = 3, barrier_bytes = 128;
  static constexpr int row_bytes = heads * Rows::head_bytes, code_bytes = 64 * Rows::stride;
  static constexpr int stage_bytes = code_bytes + heads * Rows::extra_bytes;

 public:
  static constexpr int least_in_block = heads, most_in_block = heads;
  static constexpr int shared_bytes = (barrier_bytes + stages * stage_bytes) / heads;

  static bool suit(const Planning& planning, const AttentionProblem& planned) {
    return planned.k.length == Rows::width && planned.group <= 8 && planned.kv_heads % heads == 0 &&
           heads * shared_bytes <= planning.raw().gpu->shared_bytes_per_block;
  }

  static bool can_copy(const AttentionProblem& problem) {
    return can_copy_together(problem) && problem.k.data.strides[2] == Rows::head_bytes;
  }

  QC_DEVICE explicit BlockStages(const typename Rows::Problem& problem) : problem_(problem) {
    if (warp_ == 0) coming_.init(Rows::copies_in_bulk ? heads : 32 * heads, heads);
    __syncthreads();
  }

  [[nodiscard]] QC_DEVICE static uint8_t* table() { return nullptr; }

  QC_DEVICE void fetch(bool wanted, RowPlace place) {
    if (wanted) {
      const uint32_t own = first_piece(problem_, {place.outer, place.inner, place.head - warp_});
      uint8_t* const stage = stage_of(coming_);
      coming_.wait_empty();
      copy_codes(stage, own);
      Rows::copy_extra(stage + code_bytes + warp_ * Rows::extra_bytes, problem_, place);
      coming_.advance();
    }
    if (Rows::extra_bytes > 0) commit_copies();
  }

  template <class Body>
  QC_DEVICE void use(Body body) {
    if (Rows::extra_bytes > 0) wait_for_copies<1>();
    current_.wait_full();
    __syncwarp();
    const uint8_t* const stage = stage_of(current_);
    body(GroupStage{stage + warp_ * Rows::head_bytes, stage + code_bytes + warp_ * Rows::extra_bytes});
    current_.release();
    current_.advance();
  }

 private:
  // The warp's share of the keys. Lane i gives the first piece of key i.
  QC_DEVICE void copy_codes(uint8_t* stage, uint32_t own) const {
    constexpr int share = 32 / heads;
    if constexpr (Rows::copies_in_bulk) {
#if __CUDA_ARCH__ >= 900
      const int key = warp_ * share + lane_index() % share, side = lane_index() / share;
      const uint32_t start = __shfl_sync(~0U, own, key);
      if (lane_index() == 0) coming_.full().arrive_expecting(2 * share * row_bytes);
      const void* const from =
          start == no_piece ? static_cast<const void*>(zero_rows) : piece_of(problem_, side, start);
      if (side < 2)
        copy_bulk(shared_address(stage) + (32 * side + key) * Rows::stride, from, row_bytes, coming_.full(),
                  cache_policy(Reuse::none));
      __syncwarp();
#endif
    } else {
      QC_UNROLL
      for (int first = 0; first < share; first += 4) {
        const int key = warp_ * share + first + lane_index() / 8;
        copy_pieces<row_bytes / 16, 8, Rows::stride>(stage, problem_, key, __shfl_sync(~0U, own, key));
      }
      coming_.full().arrive_after_copies();
    }
  }

  [[nodiscard]] QC_DEVICE uint8_t* stage_of(const Ring& ring) const {
    return memory_ + barrier_bytes + ring.stage() * stage_bytes;
  }

  const typename Rows::Problem& problem_;
  int warp_ = warp_index();
  uint8_t* memory_ = dynamic_shared();
  Ring coming_{shared_address(memory_), stages};
  Ring current_ = coming_;
};

}  // namespace qc::serving
