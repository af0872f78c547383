// Stands where an Int8Dequantizer would, for weights that are expanded already.
#pragma once

#include <kernels/qgemm/dequant/int8_dequantizer.cuh>
#include <kernels/qgemm/layout/expanded.hpp>

namespace qc::kernels {

template <class Decoder>
class Int8Dequantizer<Expanded, Decoder> {
 public:
  QC_DEVICE explicit Int8Dequantizer(uint32_t /*memory*/) {}
  QC_DEVICE static void start(const Place& /*corner*/) {}
  QC_DEVICE void take_scales(const float* scales) { scales_ = scales; }
  [[nodiscard]] QC_DEVICE float scale(int row) const { return scales_[pair_row(lane_index(), row)]; }
  QC_DEVICE void load(const uint8_t* codes, const TileBlocks<Expanded>& /*blocks*/) {
    codes_ = shared_address(codes);
  }

  QC_DEVICE void decode(int step, uint32_t (&a)[4]) const {
    load_matrices(a, codes_ + swizzled_offset<k_tile_cols>(lane_index() % 16, 2 * step + lane_index() / 16));
  }

 private:
  const float* scales_;
  uint32_t codes_;
};

}  // namespace qc::kernels
