// GELU, the gated units and their gradients.
#pragma once

#include <quixicore/sdk/detail/activation_names.hpp>
#include <quixicore/sdk/detail/spans/quantized_output.hpp>

#include "slopes.hpp"
#include "softmax.hpp"

namespace qc::activations {

// Calls the job's finish(team, token, column, what its load(team, token, column) gave) for every chunk.
template <class Job>
struct Elementwise : Matrix {
  using Matrix::Matrix;

  [[nodiscard]] Spans spans() const { return Pieces{tokens, length}.spans(); }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span) const {
    const Job& job = static_cast<const Job&>(*this);
    const Pieces::Piece piece = Pieces{tokens, length}[span];
    hold_short(team, piece.length, [&](int column) {
      return job.load(team, piece.row, piece.first + column);
    }).each([&](int column, const auto& held) { job.finish(team, piece.row, piece.first + column, held); });
  }
};

inline bool is_usual(const Activation& activation) {
  return activation.kind == Activation::Kind::sigmoid_weighted;
}

// With its kind as a constant, where the team knows it.
template <class Team>
QC_HD Activation known(Activation activation) {
  if (Team::is_common) activation.kind = Activation::Kind::sigmoid_weighted;
  return activation;
}

template <class Team>
QC_HD Glu known(const Glu& glu) {
  return {known<Team>(glu.activation), glu.limit, glu.shift};
}

inline Activation read_gelu(Arguments& in) {
  return activation_named(in.word("approximate") == "erf" ? "gelu_erf" : "gelu_tanh");
}

struct Gelu : Elementwise<Gelu> {
  Activation activation;
  View x, y;

  explicit Gelu(Arguments& in)
      : Elementwise(in), activation(read_gelu(in)), x(in.rows("x")), y(in.rows("y")) {}

  [[nodiscard]] bool has_usual_activation() const { return is_usual(activation); }

  template <class Team>
  QC_HD auto load(const Team& team, int64_t token, int column) const {
    return team.load(x.row(token), column);
  }

  template <class Team, class Held>
  QC_HD void finish(const Team& team, int64_t token, int column, const Held& held) const {
    team.store(y.row(token), column,
               team.values([&](int i) { return value_at(known<Team>(activation), held[i]); }));
  }
};

struct GeluGradient : Elementwise<GeluGradient> {
  Activation activation;
  View x, dy, dx;

  explicit GeluGradient(Arguments& in)
      : Elementwise(in), activation(read_gelu(in)), x(in.rows("x")), dy(in.rows("dy")), dx(in.rows("dx")) {}

  [[nodiscard]] bool has_usual_activation() const { return is_usual(activation); }

  template <class Team>
  QC_HD auto load(const Team& team, int64_t token, int column) const {
    return both(team.load(x.row(token), column), team.load(dy.row(token), column));
  }

  template <class Team, class Held>
  QC_HD void finish(const Team& team, int64_t token, int column, const Held& held) const {
    team.store(dx.row(token), column, team.values([&](int i) {
      return held.second[i] * tangent_at(known<Team>(activation), held.first[i]).slope;
    }));
  }
};

struct GatedInput {
  Glu glu;
  View a, b;

  GatedInput(Arguments& in, std::string_view mode) {
    const float alpha = in.real("alpha");
    glu = glu_named(mode, alpha, in.real("limit"));
    a = in.rows("a");
    b = in.rows("b");
  }

  template <class Team>
  QC_HD auto load(const Team& team, int64_t token, int column) const {
    return both(team.load(a.row(token), column), team.load(b.row(token), column));
  }

  template <class Team, class Held>
  QC_HD auto result(const Team& team, const Held& held) const {
    return team.values([&](int i) { return known<Team>(glu)(held.first[i], held.second[i]); });
  }
};

struct Gated : Elementwise<Gated>, GatedInput {
  View y;

  explicit Gated(Arguments& in) : Gated(in, in.word("mode")) {}
  Gated(Arguments& in, std::string_view mode) : Elementwise(in), GatedInput(in, mode), y(in.rows("y")) {}

  [[nodiscard]] bool has_usual_activation() const { return is_usual(glu.activation); }

  template <class Team, class Held>
  QC_HD void finish(const Team& team, int64_t token, int column, const Held& held) const {
    team.store(y.row(token), column, result(team, held));
  }
};

struct ClampedSwiglu : Gated {
  explicit ClampedSwiglu(Arguments& in) : Gated(in, "swiglu_oai") {}
};

struct GatedGradient : Elementwise<GatedGradient> {
  GatedInput input;
  View dy, da, db;

  explicit GatedGradient(Arguments& in)
      : Elementwise(in),
        input(in, in.word("mode")),
        dy(in.rows("dy")),
        da(in.rows("da")),
        db(in.rows("db")) {}

  [[nodiscard]] bool has_usual_activation() const { return is_usual(input.glu.activation); }

  template <class Team>
  QC_HD auto load(const Team& team, int64_t token, int column) const {
    return both(input.load(team, token, column), team.load(dy.row(token), column));
  }

  template <class Team, class Held>
  QC_HD void finish(const Team& team, int64_t token, int column, const Held& held) const {
    const Glu glu = known<Team>(input.glu);
    const auto& gate = held.first.first;
    const auto& up = held.first.second;
    Floats<Team::width> of_gate, of_up;
    QC_UNROLL
    for (int i = 0; i < Team::width; ++i) {
      const GluSlopes slopes = slopes_at(glu, gate[i], up[i]);
      of_gate.of[i] = held.second[i] * slopes.of_gate;
      of_up.of[i] = held.second[i] * slopes.of_up;
    }
    team.store(da.row(token), column, of_gate);
    team.store(db.row(token), column, of_up);
  }
};

// A span is the values that share a scale.
struct GatedAndQuantized : Matrix {
  GatedInput input;
  QuantizedOutput output;
  int64_t ahead = rows_ahead(2 * int64_t{length});

  explicit GatedAndQuantized(Arguments& in) : Matrix(in), input(in, in.word("mode")), output(in) {}

  [[nodiscard]] bool is_common() const { return is_usual(input.glu.activation); }
  [[nodiscard]] QC_HD int span_length() const { return output.by_groups ? output.group_size : length; }
  [[nodiscard]] Spans spans() const {
    return {length > 0 ? tokens * (length / span_length()) : 0, span_length()};
  }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span) const {
    const TokenPart at(span, length / span_length());
    const int first = at.part * span_length();
    if (!output.by_groups) {
      team.prefetch(input.a, at.token + ahead, tokens, length);
      team.prefetch(input.b, at.token + ahead, tokens, length);
    }
    const auto values =
        team.hold(span_length(), [&](int column) { return input.load(team, at.token, first + column); })
            .map([&](int /*column*/, const auto& held) { return input.result(team, held); });
    output.store(team, values, at.token, at.part, "the gated a");
  }
};

}  // namespace qc::activations
