// The norms' gradients. Those of the weight and the bias are sums over all tokens: each team adds up its own
// tokens in the workspace, and a second job adds the teams' sums in a fixed order.
#pragma once

#include "moments.hpp"

namespace qc::norms {

template <Norm Kind>
struct ParameterSums {
  static constexpr int64_t most_parts = 512;
  static constexpr int parameters = Kind == Norm::layer ? 2 : 1;

  int64_t tokens;
  int32_t length;
  View gradients[2];  // dweight and dbias
  int64_t parts;
  float* sums;  // [parameter][part][column]

  explicit ParameterSums(Arguments& in)
      : tokens(in.integer("T")),
        length(in.extent("D")),
        gradients{in.view("dweight"), Kind == Norm::layer ? in.view("dbias") : View{}},
        parts(gradients[0].present() || gradients[1].present() ? smaller(tokens, +most_parts) : tokens),
        sums(in.workspace<float>(parameters * most_parts * length)) {}

  [[nodiscard]] QC_HD float* part_of(int parameter, int64_t part) const {
    return sums + (parameter * most_parts + part) * length;
  }
};

template <Norm Kind>
struct InputGradient : ParameterSums<Kind> {
  using ParameterSums<Kind>::length;
  static constexpr bool needs_many_registers = true;
  static constexpr bool fills_the_gpu_once = true;

  qc_dtype dtype;
  View x, weight, dy, dx, mean, rstd;
  float eps, weight_offset;

  explicit InputGradient(Arguments& in)
      : ParameterSums<Kind>(in),
        dtype(in.dtype("dtype")),
        x(in.rows("x")),
        weight(in.rows("weight")),
        dy(in.rows("dy")),
        dx(in.rows("dx")),
        mean(Kind == Norm::layer ? in.view("mean") : View{}),
        rstd(in.view("rstd")),
        eps(in.real("eps")),
        weight_offset(in.real("weight_offset")) {}

  [[nodiscard]] Spans spans() const { return {length > 0 ? this->parts : 0, length}; }

  [[nodiscard]] bool is_common() const { return this->gradients[0].present(); }

  // dweight's sums stay in registers if they fit.
  template <class Team>
  QC_HD void run(const Team& team, int64_t part) const {
    const auto sums =
        team.hold(Team::is_common ? length : 0, [](int /*column*/) { return Floats<Team::width>{}; });
    for (int64_t token = part; token < this->tokens; token += this->parts) run_token(team, token, part, sums);
    sums.each([&](int column, const auto& sum) { team.store_any(part_row(0, part), column, sum); });
  }

 private:
  template <class Chunk>
  struct Operands {
    Chunk x, dy;
  };

  [[nodiscard]] QC_HD Vector part_row(int parameter, int64_t part) const {
    return {reinterpret_cast<char*>(this->part_of(parameter, part)), QC_F32};
  }

  template <class Team, class Sums>
  QC_HD void run_token(const Team& team, int64_t token, int64_t part, const Sums& sums) const {
    using Held = Operands<typename Team::Chunk>;
    const auto row = team.hold(length, [&](int column) -> Held {
      return {team.load(x.row(token), column), team.load(dy.row(token), column)};
    });
    team.prefetch(x, token + this->parts, this->tokens, length);
    team.prefetch(dy, token + this->parts, this->tokens, length);
    const Moments moments = moments_of(row, token);
    // The weights are loaded again for each use, to leave their registers to the sums.
    const auto weighted = [&](int column, const Held& held) {
      const auto weights = team.load(weight.row(), column);
      return team.values([&](int i) { return held.dy[i] * (weights[i] + weight_offset); });
    };
    const auto totals = row.map([&](int column, const Held& held) {
      const auto g = weighted(column, held);
      Both<float> total{0, 0};
      QC_UNROLL
      for (int i = 0; i < Team::width; ++i)
        total = {total.first + g[i], fmaf(g[i], moments.normalised(held.x[i]), total.second)};
      return total;
    });
    const auto count = static_cast<float>(length);
    const float mean_g =
        Kind == Norm::layer
            ? totals.sum([](Both<float> total, int i) { return i == 0 ? total.first : -0.0F; }) / count
            : 0;
    const float along_x =
        totals.sum([](Both<float> total, int i) { return i == 0 ? total.second : -0.0F; }) / count;
    const auto finish = [&](int column, const Held& held, Floats<Team::width>& sum) {
      const auto unit = team.values([&](int i) { return moments.normalised(held.x[i]); });
      const auto g = weighted(column, held);
      const auto term = [&](int i) { return held.dy[i] * unit[i]; };
      sum = team.values([&](int i) { return sum[i] + term(i); });
      if (!Team::is_common) add_to_part(team, 0, part, token, column, term);
      add_to_part(team, 1, part, token, column, [&](int i) { return held.dy[i]; });
      team.store(dx.row(token), column,
                 team.values([&](int i) { return moments.rstd * (g[i] - mean_g - unit[i] * along_x); }));
    };
    if constexpr (Team::is_common) {
      row.each_with(sums, finish);
    } else {
      Floats<Team::width> unused{};
      row.each([&](int column, const Held& held) { finish(column, held, unused); });
    }
  }

  template <class Row>
  [[nodiscard]] QC_HD Moments moments_of(const Row& row, int64_t token) const {
    const auto value = [](const auto& held, int i) { return held.x[i]; };
    Moments moments;
    if (mean.present()) {
      moments.mean = mean.at<float>(token);
    } else if (Kind == Norm::layer) {
      moments.find_mean(row, value, length);
    }
    if (rstd.present()) {
      moments.rstd = rstd.at<float>(token);
    } else {
      moments.find_rstd(row, value, length, eps);
    }
    return moments;
  }

  template <class Team, class Term>
  QC_HD void add_to_part(const Team& team, int parameter, int64_t part, int64_t token, int column,
                         Term term) const {
    if (parameter >= this->parameters || !this->gradients[parameter].present()) return;
    const Vector own = part_row(parameter, part);
    const auto before = token == part ? Floats<Team::width>{} : team.load_any(own, column);
    team.store_any(own, column, team.values([&](int i) { return before[i] + term(i); }));
  }
};

// A span is a column.
template <Norm Kind>
struct ParameterGradients : ParameterSums<Kind> {
  using ParameterSums<Kind>::ParameterSums;

  // Small teams, so that a warp reads neighbouring columns.
  [[nodiscard]] Spans spans() const {
    return {this->gradients[0].present() || this->gradients[1].present() ? this->length : 0, 32};
  }

  template <class Team>
  QC_HD void run(const Team& team, int64_t column) const {
    for (int parameter = 0; parameter < this->parameters; ++parameter) {
      const View& gradient = this->gradients[parameter];
      if (!gradient.present()) continue;
      const float total = team.sum_of(static_cast<int>(this->parts),
                                      [&](int part) { return this->part_of(parameter, part)[column]; });
      if (team.leads()) gradient.at<float>(column) = total;
    }
  }
};

}  // namespace qc::norms
