// The statistics by which a row is normalised.
#pragma once

#include <kernels/rowwise/job.hpp>

namespace qc::norms {
using namespace kernels;

enum class Norm { rms, layer };

struct Moments {
  float mean = 0;
  float remainder = 0;  // what f32 lost of a large mean
  float rstd = 0;

  [[nodiscard]] QC_HD float centred(float value) const { return value - mean - remainder; }
  [[nodiscard]] QC_HD float normalised(float value) const { return centred(value) * rstd; }

  // value(chunk, i) picks the values out of a held row.
  template <class Row, class Value>
  QC_HD void find_mean(const Row& row, Value value, int length) {
    const auto count = static_cast<float>(length);
    mean = row.sum(value) / count;
    remainder = row.sum([&](const auto& chunk, int i) { return value(chunk, i) - mean; }) / count;
  }

  template <class Row, class Value>
  QC_HD void find_rstd(const Row& row, Value value, int length, float eps) {
    const float squares = row.sum([&](const auto& chunk, int i) {
      const float deviation = centred(value(chunk, i));
      return deviation * deviation;
    });
    rstd = 1 / sqrtf(squares / static_cast<float>(length) + eps);
  }
};

}  // namespace qc::norms
