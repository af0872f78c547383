// Softmax and its gradient. A task is a row.
#pragma once

#include <cfloat>

#include "quick_math.hpp"

namespace qc::activations {

struct Matrix {
  qc_dtype dtype;
  int64_t tokens;
  int32_t length;

  explicit Matrix(Arguments& in)
      : dtype(in.dtype("dtype")), tokens(in.integer("T")), length(in.extent("D")) {}

  [[nodiscard]] Tasks tasks() const { return {length > 0 ? tokens : 0, length}; }
};

struct Softmax : Matrix {
  View x, y;
  // Short rows keep the memory busy by their number.
  int64_t ahead = length > 8192 ? rows_ahead(length) : tokens;

  explicit Softmax(Arguments& in) : Matrix(in), x(in.rows("x")), y(in.rows("y")) {}

  [[nodiscard]] static bool is_common() { return true; }

  template <class ThreadGroup>
  QC_HD void prefetch(const ThreadGroup& cg, int64_t token) const {
    cg.prefetch(x, token, tokens, length);
  }

  // Each chunk is weighed against its own largest logit, so that the thread group confers only once.
  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t token) const {
    const auto logits = cg.hold(length, [&](int column) { return cg.load(x.row(token), column); });
    prefetch(cg, token + ahead);
    const auto weights = logits.map([&](int /*column*/, const auto& chunk) {
      float base = -FLT_MAX;
      QC_UNROLL
      for (int i = 0; i < ThreadGroup::width; ++i) base = fmaxf(base, chunk[i]);
      return both(base, cg.values([&](int i) { return weight(chunk[i] - base); }));
    });
    const auto mass_of = [](const auto& held) -> Mass {
      float total = held.second[0];
      QC_UNROLL
      for (int i = 1; i < ThreadGroup::width; ++i) total += held.second[i];
      return {{held.first, total}};
    };
    const Mass all = weights.fold(Mass{{-FLT_MAX, 0}}, mass_of, [](Mass a, Mass b) { return joined(a, b); });
    const float inverse = all[1] == 0 ? 0 : 1 / all[1];
    weights.each([&](int column, const auto& held) {
      const float factor = weight(held.first - all[0]) * inverse;
      cg.store(y.row(token), column, cg.values([&](int i) { return held.second[i] * factor; }));
    });
  }

 private:
  using Mass = Floats<2>;  // a base, and the sum of some logits' weights against it

  QC_HD static float weight(float difference) { return two_to_the(difference * log2_e); }

  QC_HD static Mass joined(Mass a, Mass b) {
    const float factor = weight(-fabsf(a[0] - b[0]));
    return {{fmaxf(a[0], b[0]), a[0] >= b[0] ? fmaf(factor, b[1], a[1]) : fmaf(factor, a[1], b[1])}};
  }
};

struct SoftmaxGradient : Matrix {
  View y, dy, dx;

  explicit SoftmaxGradient(Arguments& in)
      : Matrix(in), y(in.rows("y")), dy(in.rows("dy")), dx(in.rows("dx")) {}

  [[nodiscard]] static bool is_common() { return true; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t token) const {
    const auto row = cg.hold(length, [&](int column) {
      return both(cg.load(y.row(token), column), cg.load(dy.row(token), column));
    });
    const float expected = row.sum([](const auto& held, int i) { return held.first[i] * held.second[i]; });
    row.each([&](int column, const auto& held) {
      cg.store(dx.row(token), column,
               cg.values([&](int i) { return held.first[i] * (held.second[i] - expected); }));
    });
  }
};

}  // namespace qc::activations
