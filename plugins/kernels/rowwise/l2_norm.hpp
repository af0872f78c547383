#pragma once

#include <kernels/rowwise/job.hpp>

namespace qc::kernels {

template <class Row>
QC_HD float sum_of_squares(const Row& row) {
  return row.sum([](const auto& chunk, int i) { return chunk[i] * chunk[i]; });
}

// What multiplies a held row to give it the length 1.
template <class Row>
QC_HD float l2_gain(const Row& row, float eps) {
  return 1 / sqrtf(sum_of_squares(row) + eps);
}

template <class ThreadGroup, class Row>
QC_HD void store_scaled(const ThreadGroup& cg, const Row& row, float gain, Vector to) {
  row.each([&](int column, const auto& chunk) {
    cg.store(to, column, cg.values([&](int i) { return chunk[i] * gain; }));
  });
}

}  // namespace qc::kernels
