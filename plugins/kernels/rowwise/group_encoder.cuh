// Quantizes the four chunks of each lane of a warp by groups. The lanes of a quad share out the divisions.
#pragma once

#include <kernels/common/chunks.cuh>
#include <kernels/rowwise/job.hpp>
#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::kernels {

class GroupEncoders {
 public:
  // A group is a chunk of each of `lanes` neighbouring lanes: a power of two from 4 to 32.
  template <class Values>
  QC_DEVICE GroupEncoders(const Values (&chunks)[4], int lanes, const QuantRule& rule) : rule_(rule) {
    float sizes[4];
    QC_UNROLL
    for (int i = 0; i < 4; ++i) {
      sizes[i] = fabsf(chunks[i][0]);
      QC_UNROLL
      for (int j = 1; j < chunk_length; ++j) sizes[i] = larger_or_nan(sizes[i], fabsf(chunks[i][j]));
    }
    size_ = trade(trade(sizes[0], sizes[1], 1), trade(sizes[2], sizes[3], 1), 2);
    // A lane that meets itself needs no branch.
    QC_UNROLL
    for (int distance = 4; distance < 32; distance *= 2)
      size_ = larger_or_nan(size_, __shfl_xor_sync(~0U, size_, distance & (lanes - 1)));
    scale_ = rule.symmetric_scale(size_);
    inverse_ = 1 / scale_;
  }

  // False for the whole warp if a value or a scale is extreme.
  [[nodiscard]] QC_DEVICE bool serve() const {
    return __all_sync(~0U, size_ < moderate && ChunkEncoder::serves({scale_, 0}));
  }

  // That of chunk lane % 4.
  [[nodiscard]] QC_DEVICE float own_scale() const { return scale_; }

  [[nodiscard]] QC_DEVICE ChunkEncoder of_chunk(int i) const {
    return {rule_, __shfl_sync(~0U, scale_, i, 4), __shfl_sync(~0U, inverse_, i, 4)};
  }

 private:
  // Of two lanes, the lower gets the larger `first` and the upper the larger `second`.
  QC_DEVICE static float trade(float first, float second, int distance) {
    const bool is_upper = (lane_index() & distance) != 0;
    return larger_or_nan(is_upper ? second : first,
                         __shfl_xor_sync(~0U, is_upper ? first : second, distance));
  }

  QuantRule rule_;
  float size_, scale_, inverse_;
};

}  // namespace qc::kernels
