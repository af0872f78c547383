// The launches before a product in int8 on a GPU. Only the last is always there. One that needs nothing from
// the launch before it runs beside that, but no more than two run at once.
//
//   choose outliers -> gather their weights, measure rows with no scales -> expand the weights, quantize x
#pragma once

#include <kernels/format/kernels.hpp>
#include <kernels/qgemm/helper_kernels.hpp>
#include <kernels/qgemm/heuristics/choice.hpp>

namespace qc::kernels {

class Int8Staging {
 public:
  Int8Staging(const Planning& planning, const GemmRequest& request, bool may_expand);

  [[nodiscard]] uint64_t workspace_bytes() const { return bytes_; }

  // The rows of the problem's x must be aligned to 16 bytes. It gets the codes in place of its operands.
  Int8Scales run(const Call& call, char* workspace, Problem& problem, const Prologue& prologue, bool expands,
                 bool has_outliers) const;

 private:
  void measure(const Call& call, const Problem& problem, float* scales) const;
  void expand(const Call& call, Problem& problem, const Int8Scales& scales, uint8_t* to,
              bool follows_gathering) const;
  void gather(const Call& call, OutlierGathering job) const;

  // Without a prologue, and with one.
  GpuKernel<Quantizing> quantize_[2];
  GpuKernel<Quantizing, int, Outlier*> choose_[2];
  GpuKernel<RowMeasuring> measure_;
  GpuKernel<Expanding> expand_;
  GpuKernel<OutlierGathering> gather_;
  Geometry geometry_;
  int multiprocessors_;
  uint64_t token_scales_offset_, shifts_offset_, row_scales_offset_, outliers_offset_, token_outliers_offset_,
      row_outliers_offset_, expanded_offset_, bytes_ = 0;
};

}  // namespace qc::kernels
