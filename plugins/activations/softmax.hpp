// Softmax and its gradient. A span is a row.
#pragma once

#include <quixicore/sdk/detail/spans/job.hpp>

namespace qc::activations {
using namespace sdk;
using namespace sdk::detail;

struct Matrix {
  qc_dtype dtype;
  int64_t tokens;
  int32_t length;

  explicit Matrix(Arguments& in)
      : dtype(in.dtype("dtype")), tokens(in.integer("T")), length(in.extent("D")) {}

  [[nodiscard]] Spans spans() const { return {length > 0 ? tokens : 0, length}; }
  [[nodiscard]] static bool is_common() { return true; }
};

struct Softmax : Matrix {
  View x, y;
  // Short rows keep the memory busy by their number.
  int64_t ahead = length > 8192 ? rows_ahead(length) : tokens;

  explicit Softmax(Arguments& in) : Matrix(in), x(in.rows("x")), y(in.rows("y")) {}

  template <class Team>
  QC_HD void run(const Team& team, int64_t token) const {
    const auto value = [](const auto& chunk, int i) { return chunk[i]; };
    const auto logits = team.hold(length, [&](int column) { return team.load(x.row(token), column); });
    team.prefetch(x, token + ahead, tokens, length);
    const float largest = logits.largest(value);
    const float base = largest == -INFINITY ? 0 : largest;
    const auto weights = logits.map([&](int /*column*/, const auto& chunk) {
      return team.values([&](int i) { return exponential(chunk[i] - base); });
    });
    const float total = weights.sum(value);
    const float inverse = total == 0 ? 0 : 1 / total;
    weights.each([&](int column, const auto& chunk) {
      team.store(y.row(token), column, team.values([&](int i) { return chunk[i] * inverse; }));
    });
  }
};

struct SoftmaxGradient : Matrix {
  View y, dy, dx;

  explicit SoftmaxGradient(Arguments& in)
      : Matrix(in), y(in.rows("y")), dy(in.rows("dy")), dx(in.rows("dx")) {}

  template <class Team>
  QC_HD void run(const Team& team, int64_t token) const {
    const auto row = team.hold(length, [&](int column) {
      return both(team.load(y.row(token), column), team.load(dy.row(token), column));
    });
    const float expected = row.sum([](const auto& held, int i) { return held.first[i] * held.second[i]; });
    row.each([&](int column, const auto& held) {
      team.store(dx.row(token), column,
                 team.values([&](int i) { return held.first[i] * (held.second[i] - expected); }));
    });
  }
};

}  // namespace qc::activations
