// GELU, the gated units and their gradients.
#pragma once

#include <kernels/common/activation_names.hpp>
#include <kernels/rowwise/quantized_output.hpp>
#include <kernels/rowwise/sigmoid.hpp>

#include "slopes.hpp"
#include "softmax.hpp"

namespace qc::activations {

// Calls the job's finish(cg, token, column, what its load(cg, token, column) gave) for every chunk.
template <class Job>
struct Elementwise : Matrix {
  using Matrix::Matrix;

  [[nodiscard]] Tasks tasks() const { return Pieces{tokens, length}.tasks(); }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const Job& job = static_cast<const Job&>(*this);
    const Pieces::Piece piece = Pieces{tokens, length}[task];
    hold_short(cg, piece.length, [&](int column) {
      return job.load(cg, piece.row, piece.first + column);
    }).each([&](int column, const auto& held) { job.finish(cg, piece.row, piece.first + column, held); });
  }
};

inline bool is_usual(const Activation& activation) {
  return activation.kind == Activation::Kind::sigmoid_weighted;
}

// With its kind as a constant, where the thread group knows it.
template <class ThreadGroup>
QC_HD Activation known(Activation activation) {
  if (ThreadGroup::is_common) activation.kind = Activation::Kind::sigmoid_weighted;
  return activation;
}

template <class ThreadGroup>
QC_HD Glu known(const Glu& glu) {
  return {known<ThreadGroup>(glu.activation), glu.limit, glu.shift};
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

  template <class ThreadGroup>
  QC_HD auto load(const ThreadGroup& cg, int64_t token, int column) const {
    return cg.load(x.row(token), column);
  }

  template <class ThreadGroup, class Held>
  QC_HD void finish(const ThreadGroup& cg, int64_t token, int column, const Held& held) const {
    cg.store(y.row(token), column,
             cg.values([&](int i) { return value_at(known<ThreadGroup>(activation), held[i]); }));
  }
};

struct GeluGradient : Elementwise<GeluGradient> {
  Activation activation;
  View x, dy, dx;

  explicit GeluGradient(Arguments& in)
      : Elementwise(in), activation(read_gelu(in)), x(in.rows("x")), dy(in.rows("dy")), dx(in.rows("dx")) {}

  [[nodiscard]] bool has_usual_activation() const { return is_usual(activation); }

  template <class ThreadGroup>
  QC_HD auto load(const ThreadGroup& cg, int64_t token, int column) const {
    return both(cg.load(x.row(token), column), cg.load(dy.row(token), column));
  }

  template <class ThreadGroup, class Held>
  QC_HD void finish(const ThreadGroup& cg, int64_t token, int column, const Held& held) const {
    cg.store(dx.row(token), column, cg.values([&](int i) {
      return held.second[i] * tangent_at(known<ThreadGroup>(activation), held.first[i]).slope;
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

  template <class ThreadGroup>
  QC_HD auto load(const ThreadGroup& cg, int64_t token, int column) const {
    return both(cg.load(a.row(token), column), cg.load(b.row(token), column));
  }

  template <class ThreadGroup, class Held>
  QC_HD auto result(const ThreadGroup& cg, const Held& held) const {
    return cg.values([&](int i) { return known<ThreadGroup>(glu)(held.first[i], held.second[i]); });
  }
};

struct Gated : Elementwise<Gated>, GatedInput {
  View y;

  explicit Gated(Arguments& in) : Gated(in, in.word("mode")) {}
  Gated(Arguments& in, std::string_view mode) : Elementwise(in), GatedInput(in, mode), y(in.rows("y")) {}

  [[nodiscard]] bool has_usual_activation() const { return is_usual(glu.activation); }

  template <class ThreadGroup, class Held>
  QC_HD void finish(const ThreadGroup& cg, int64_t token, int column, const Held& held) const {
    cg.store(y.row(token), column, result(cg, held));
  }
};

struct ClampedSwiglu : Gated {
  explicit ClampedSwiglu(Arguments& in) : Gated(in, "swiglu_oai") {}
};

struct SigmoidGated : Elementwise<SigmoidGated> {
  View a, b, y;

  explicit SigmoidGated(Arguments& in) : Elementwise(in), a(in.rows("a")), b(in.rows("b")), y(in.rows("y")) {}

  [[nodiscard]] static bool has_usual_activation() { return true; }

  template <class ThreadGroup>
  QC_HD auto load(const ThreadGroup& cg, int64_t token, int column) const {
    return both(cg.load(a.row(token), column), cg.load(b.row(token), column));
  }

  template <class ThreadGroup, class Held>
  QC_HD void finish(const ThreadGroup& cg, int64_t token, int column, const Held& held) const {
    cg.store(y.row(token), column, cg.values([&](int i) { return sigmoid(held.first[i]) * held.second[i]; }));
  }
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

  template <class ThreadGroup>
  QC_HD auto load(const ThreadGroup& cg, int64_t token, int column) const {
    return both(input.load(cg, token, column), cg.load(dy.row(token), column));
  }

  template <class ThreadGroup, class Held>
  QC_HD void finish(const ThreadGroup& cg, int64_t token, int column, const Held& held) const {
    const Glu glu = known<ThreadGroup>(input.glu);
    const auto& gate = held.first.first;
    const auto& up = held.first.second;
    Floats<ThreadGroup::width> of_gate, of_up;
    QC_UNROLL
    for (int i = 0; i < ThreadGroup::width; ++i) {
      const GluSlopes slopes = slopes_at(glu, gate[i], up[i]);
      of_gate.of[i] = held.second[i] * slopes.of_gate;
      of_up.of[i] = held.second[i] * slopes.of_up;
    }
    cg.store(da.row(token), column, of_gate);
    cg.store(db.row(token), column, of_up);
  }
};

// A task is the values that share a scale.
struct GatedAndQuantized : Matrix {
  GatedInput input;
  QuantizedOutput output;
  int64_t ahead = rows_ahead(2 * int64_t{length});

  explicit GatedAndQuantized(Arguments& in) : Matrix(in), input(in, in.word("mode")), output(in) {}

  [[nodiscard]] bool is_common() const { return is_usual(input.glu.activation); }
  [[nodiscard]] QC_HD int task_length() const { return output.by_groups ? output.group_size : length; }
  [[nodiscard]] Tasks tasks() const {
    return {length > 0 ? tokens * (length / task_length()) : 0, task_length()};
  }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const TokenPart at(task, length / task_length());
    const int first = at.part * task_length();
    if (!output.by_groups) {
      cg.prefetch(input.a, at.token + ahead, tokens, length);
      cg.prefetch(input.b, at.token + ahead, tokens, length);
    }
    const auto values = cg.hold(task_length(), [&](int column) {
                            return input.load(cg, at.token, first + column);
                          }).map([&](int /*column*/, const auto& held) { return input.result(cg, held); });
    output.store(cg, values, at.token, at.part, "the gated a");
  }
};

}  // namespace qc::activations
