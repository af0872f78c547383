// What a gated DeltaNet layer does to each token between its convolution and its recurrence, and after that.
#pragma once

#include <kernels/rowwise/l2_norm.hpp>
#include <kernels/rowwise/rotary.hpp>
#include <kernels/rowwise/sigmoid.hpp>

namespace qc::linear {
using namespace kernels;

// A row of qkv has the heads of q, then of k, then of v.
struct MixedHeads {
  int32_t key_heads, value_heads, key_length, value_length;

  explicit MixedHeads(Arguments& in)
      : key_heads(in.extent("Hk")),
        value_heads(in.extent("Hv")),
        key_length(in.extent("Dk")),
        value_length(in.extent("Dv")) {}

  [[nodiscard]] QC_HD int count() const { return 2 * key_heads + value_heads; }
  [[nodiscard]] QC_HD bool is_value(int head) const { return head >= 2 * key_heads; }
  [[nodiscard]] QC_HD int length(int head) const { return is_value(head) ? value_length : key_length; }
  [[nodiscard]] QC_HD int first_column(int head) const {
    return smaller(head, 2 * key_heads) * key_length + larger(head - 2 * key_heads, 0) * value_length;
  }

  // A task is a head of a token.
  [[nodiscard]] Tasks tasks(int64_t tokens) const {
    return {tokens * count(), larger(key_length, value_length)};
  }
};

struct Gates {
  View a, b, a_log, dt_bias;

  explicit Gates(Arguments& in)
      : a(in.view("a")), b(in.view("b")), a_log(in.view("a_log")), dt_bias(in.view("dt_bias")) {}

  [[nodiscard]] QC_HD float decay(int64_t token, int head) const {
    const float step = a.row(token).get(head) + dt_bias.row().get(head);
    return expf(-expf(a_log.row().get(head)) * softplus(step));
  }

  [[nodiscard]] QC_HD float beta(int64_t token, int head) const { return sigmoid(b.row(token).get(head)); }
};

struct GatedNorm {
  View z, weight, y;
  float eps;

  template <class ThreadGroup, class Row>
  QC_HD void store(const ThreadGroup& cg, const Row& row, int length, int64_t token, int head) const {
    const HeadNorm norm{true, weight, eps};
    const float gain = norm.gain(sum_of_squares(row), length);
    row.each([&](int column, const auto& chunk) {
      const auto gates = cg.load(z.row(token, head), column);
      const auto normalised = norm.apply(cg, chunk, column, gain);
      cg.store(y.row(token, head), column, cg.values([&](int i) { return normalised[i] * silu(gates[i]); }));
    });
  }
};

struct PrepareQkv {
  qc_dtype dtype;
  int64_t tokens;
  MixedHeads heads;
  View qkv, q, k, v;
  float eps, q_scale, k_scale;

  explicit PrepareQkv(Arguments& in)
      : dtype(in.dtype("dtype")),
        tokens(in.integer("T")),
        heads(in),
        qkv(in.rows("qkv")),
        q(in.rows("q")),
        k(in.rows("k")),
        v(in.rows("v")),
        eps(in.real("eps")),
        q_scale(in.real("q_scale")),
        k_scale(in.real("k_scale")) {}

  [[nodiscard]] Tasks tasks() const { return heads.tasks(tokens); }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const TokenPart at(task, heads.count());
    const int64_t token = at.token;
    const int head = at.part;
    const Vector from = qkv.row(token);
    const int first = heads.first_column(head);
    const auto row = cg.hold(heads.length(head), [&](int column) { return cg.load(from, first + column); });
    if (heads.is_value(head)) return store_scaled(cg, row, 1, v.row(token, head - 2 * heads.key_heads));
    const bool is_query = head < heads.key_heads;
    store_scaled(cg, row, l2_gain(row, eps) * (is_query ? q_scale : k_scale),
                 is_query ? q.row(token, head) : k.row(token, head - heads.key_heads));
  }
};

// A task is a token.
struct DecayAndBeta {
  int64_t tokens;
  int32_t heads;
  Gates gates;
  View g, beta;

  explicit DecayAndBeta(Arguments& in)
      : tokens(in.integer("T")), heads(in.extent("H")), gates(in), g(in.view("g")), beta(in.view("beta")) {}

  [[nodiscard]] Tasks tasks() const { return {tokens, heads}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t token) const {
    cg.for_each(heads, [&](int head) {
      g.row(token).put(head, gates.decay(token, head));
      beta.row(token).put(head, gates.beta(token, head));
    });
  }
};

// A task is a head of a token.
struct GatedRmsNorm {
  qc_dtype dtype;
  int64_t tokens;
  int32_t heads, length;
  View x;
  GatedNorm norm;

  explicit GatedRmsNorm(Arguments& in)
      : dtype(in.dtype("dtype")),
        tokens(in.integer("T")),
        heads(in.extent("H")),
        length(in.extent("D")),
        x(in.rows("x")),
        norm{in.rows("z"), in.rows("weight"), in.rows("y"), in.real("eps")} {}

  [[nodiscard]] Tasks tasks() const { return {tokens * heads, length}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const TokenPart at(task, heads);
    const auto row = cg.hold(length, [&](int column) { return cg.load(x.row(at.token, at.part), column); });
    norm.store(cg, row, length, at.token, at.part);
  }
};

}  // namespace qc::linear
