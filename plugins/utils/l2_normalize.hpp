// l2_normalize. A task is a row.
#pragma once

#include <kernels/rowwise/l2_norm.hpp>

namespace qc::utils {
using namespace kernels;

struct L2Normalize {
  qc_dtype dtype;
  int64_t tokens;
  int32_t length;
  View x, y;
  float eps;

  explicit L2Normalize(Arguments& in)
      : dtype(in.dtype("dtype")),
        tokens(in.integer("T")),
        length(in.extent("D")),
        x(in.rows("x")),
        y(in.rows("y")),
        eps(in.real("eps")) {}

  [[nodiscard]] Tasks tasks() const { return {length > 0 ? tokens : 0, length}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t token) const {
    const auto row = cg.hold(length, [&](int column) { return cg.load(x.row(token), column); });
    store_scaled(cg, row, l2_gain(row, eps), y.row(token));
  }
};

}  // namespace qc::utils
