// The norms' gradients. Those of the weight and the bias are sums over all tokens: each team adds up its own
// tokens in the workspace, and a second job adds the teams' sums in a fixed order.
#pragma once

#include "moments.hpp"

namespace qc::norms {

template <Norm Kind>
struct ParameterSums {
  static constexpr int64_t most_parts = Kind == Norm::layer ? 512 : 448;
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

  [[nodiscard]] QC_HD Vector part_row(int parameter, int64_t part) const {
    return {reinterpret_cast<char*>(sums + (parameter * most_parts + part) * length), QC_F32};
  }
};

template <Norm Kind>
struct InputGradient : ParameterSums<Kind> {
  using ParameterSums<Kind>::length, ParameterSums<Kind>::part_row;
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
  template <class Chunk, class X = Chunk>
  struct Operands {
    X x;
    Chunk dy;
  };

  template <class Team, class Sums>
  QC_HD void run_token(const Team& team, int64_t token, int64_t part, const Sums& sums) const {
    using Chunk = typename Team::Chunk;
    using Held = Operands<Chunk, Floats<Team::width>>;
    const auto given = team.hold(length, [&](int column) -> Operands<Chunk> {
      return {team.load(x.row(token), column), team.load(dy.row(token), column)};
    });
    // Only the layer norm computes for so long that memory would go idle.
    if constexpr (Kind == Norm::layer) {
      team.prefetch(x, token + this->parts, this->tokens, length);
      team.prefetch(dy, token + this->parts, this->tokens, length);
    }
    const Moments moments = moments_of(given, token);
    const auto row = given.map([&](int /*column*/, const Operands<Chunk>& held) -> Held {
      return {team.values([&](int i) { return moments.normalised(held.x[i]); }), held.dy};
    });
    // The weights are loaded again for each use, to leave their registers to the sums.
    const auto weighted = [&](int column, const Held& held) {
      const auto weights = team.load(weight.row(), column);
      return team.values([&](int i) { return held.dy[i] * (weights[i] + weight_offset); });
    };
    const auto totals = row.map([&](int column, const Held& held) {
      const auto g = weighted(column, held);
      Both<float> total{0, 0};
      QC_UNROLL
      for (int i = 0; i < Team::width; ++i) total = {total.first + g[i], fmaf(g[i], held.x[i], total.second)};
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
      const auto g = weighted(column, held);
      const auto term = [&](int i) { return held.dy[i] * held.x[i]; };
      sum = team.values([&](int i) { return fmaf(held.dy[i], held.x[i], sum[i]); });
      if (!Team::is_common) add_to_part(team, 0, part, token, column, term);
      add_to_part(team, 1, part, token, column, [&](int i) { return held.dy[i]; });
      team.store(dx.row(token), column,
                 team.values([&](int i) { return moments.rstd * fmaf(-held.x[i], along_x, g[i] - mean_g); }));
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
    if (Kind == Norm::layer && mean.present()) {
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

// A span is some columns of one parameter, as many as fill a sector of memory.
template <Norm Kind>
struct ParameterGradients : ParameterSums<Kind> {
  using ParameterSums<Kind>::length;
  static constexpr int columns = 8;

  qc_dtype dtype = QC_F32;

  explicit ParameterGradients(Arguments& in) : ParameterSums<Kind>(in) { in.need_whole_chunks(length); }

  [[nodiscard]] Spans spans() const {
    const int wanted = this->gradients[1].present() ? 2 : this->gradients[0].present() ? 1 : 0;
    return {wanted * ceil_div(length, columns), this->most_parts * columns};
  }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span) const {
    const TokenPart at(span, ceil_div(length, columns));
    const auto parameter = static_cast<int>(at.token);
    const View& gradient = this->gradients[parameter];
    if (!gradient.present()) return;
    const int end = smaller((at.part + 1) * columns, length);
    for (int first = at.part * columns; first < end; first += Team::width) {
      const auto parts = team.hold(static_cast<int>(this->parts) * Team::width, [&](int place) {
        return team.load(this->part_row(parameter, place / Team::width), first);
      });
      QC_UNROLL
      for (int column = 0; column < Team::width; ++column) {
        const float total =
            parts.sum([&](const auto& chunk, int i) { return i == column ? chunk[i] : -0.0F; });
        if (team.leads()) gradient.at<float>(first + column) = total;
      }
    }
  }
};

}  // namespace qc::norms
