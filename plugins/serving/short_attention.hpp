// Decoding over short contexts in a 16-bit cache, in one launch that may also do the work of rope_kv_insert.
#pragma once

#include <kernels/rowwise/rotary.hpp>
#include <quixicore/sdk/cuda/launch.hpp>

#include "problems.hpp"

namespace qc::serving {

// One for each sequence, or none. The sides are keys, values and queries.
struct NewTokens {
  static constexpr int keys = 0, values = 1, queries = 2;
  static constexpr int most = 32;  // A lane holds each one's indices.

  View dense[3];
  HeadNorm norms[3];
  View slots[2];
  RotaryOf<true> rotary;
  Pages pages;
  Divisor by_rows;
  int32_t first_page = 0;  // the one that the problem calls 0
  bool reads_early = false;

  // None. The problem's queries are then copied as values would be.
  explicit NewTokens(const AttentionProblem& problem) {
    dense[queries] = problem.q.data;
    dense[queries].strides[1] = problem.q.data.strides[2];
    rotary.width = problem.q.length;
  }

  NewTokens(Arguments& in, int32_t problems_first_page)
      : dense{in.rows("k"), in.rows("v"), in.rows("q")},
        norms{HeadNorm::read(in, "k_norm_weight"), {}, HeadNorm::read(in, "q_norm_weight")},
        slots{in.view("slot_mapping"), in.view("v_slot_mapping")},
        rotary(in),
        pages(in),
        by_rows(larger(pages.rows, 1)),
        first_page(problems_first_page),
        reads_early(in.flag("read_early")) {
    if (!slots[values].present()) slots[values] = slots[keys];
  }

  [[nodiscard]] QC_HD bool present() const { return slots[keys].present(); }

  // Whether the kernel can take them. `in` has read them.
  [[nodiscard]] bool suit(const Arguments& in, const AttentionProblem& problem) const {
    return problem.queries.count <= most && in.has_whole_chunks() && rotary.is_common(problem.k.length) &&
           int64_t{pages.count} * pages.rows <= largest_extent;
  }
};

class ShortDecoding {
 public:
  ShortDecoding() = default;  // It serves nothing.
  ShortDecoding(const Planning& planning, const AttentionProblem& planned);

  [[nodiscard]] bool serves(const AttentionProblem& problem) const;
  void launch(const Call& call, const AttentionProblem& problem, const NewTokens& tokens) const;

 private:
  [[nodiscard]] int cluster_blocks(int sequences) const;

  GpuKernel<AttentionProblem, NewTokens> function_;
  int head_groups_ = 0, round_keys_ = 0, shared_bytes_ = 0, multiprocessors_ = 0;
};

}  // namespace qc::serving
