// The Walsh-Hadamard transform of each row.
#pragma once

#include <kernels/common/hadamard.hpp>
#include <kernels/rowwise/job.hpp>

#include <bit>

namespace qc::utils {
using namespace kernels;

struct Hadamard {
  qc_dtype dtype;
  int64_t tokens;
  int32_t length;
  float scale;
  bool is_inverse;
  View x, signs, y;

  explicit Hadamard(Arguments& in)
      : dtype(in.dtype("dtype")),
        tokens(in.integer("T")),
        length(in.extent("D")),
        scale(in.real("scale", static_cast<float>(1 / std::sqrt(length)))),
        is_inverse(in.flag("inverse")),
        x(in.rows("x")),
        signs(in.rows("signs")),
        y(in.rows("y")) {
    if (!std::has_single_bit(static_cast<uint32_t>(length)))
      throw Error(QC_INVALID_SHAPE, "D is " + std::to_string(length) + ", but must be a power of two");
  }
};

// A task is a row.
struct CpuHadamard : Hadamard {
  using Hadamard::Hadamard;

  [[nodiscard]] Tasks tasks() const { return {tokens, length}; }

  template <class ThreadGroup>
  void run(const ThreadGroup& /*cg*/, int64_t token) const {
    const auto sign = [&](int i, bool applies) {
      return applies && signs.present() ? signs.at<float>(i) : 1.0;
    };
    std::vector<double> values(length);
    for (int i = 0; i < length; ++i) values[i] = x.row(token).get(i) * sign(i, !is_inverse);
    hadamard_transform(values.data(), length);
    for (int i = 0; i < length; ++i)
      y.row(token).put(i, static_cast<float>(values[i] * scale * sign(i, is_inverse)));
  }
};

void add_cuda_hadamard(Plugin& plugin);

}  // namespace qc::utils
