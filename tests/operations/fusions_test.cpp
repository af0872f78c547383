// What the matmuls do besides multiplying: epilogues, several matrices, act-order and batch invariance.
#include "routes.hpp"

#include <cmath>

namespace qc::test {
namespace {

constexpr int64_t cols = 768;

void check_residual(const Route& route, const Matrix& w, int64_t tokens, bool in_place) {
  const bool gelu = !in_place;
  INFO("M = ", tokens, ", in place ", in_place, ", gelu_erf ", gelu);
  const Floats x = route.values(tokens * cols, 1);
  const Floats bias = route.values(w.rows(), 2);
  const Floats residual = route.values(tokens * w.rows(), 3);
  Invocation call(route, "qgemm");
  call.add({"w", w.weights.view()});
  call.add({"activation", gelu ? "gelu_erf" : "none"});
  call.input("x", x, {tokens, cols});
  call.input("bias", bias, {w.rows()});
  const host::OwnedTensor& given = call.input("residual", residual, {tokens, w.rows()});
  if (in_place) call.add({"y", given.view()});
  const host::OwnedTensor& y = in_place ? given : call.output("y", {tokens, w.rows()});
  call.run();

  Exact expected = w.sums(x, bias);
  for (size_t i = 0; i < expected.size(); ++i)
    expected[i] = (gelu ? gelu_erf(expected[i]) : expected[i]) + residual[i];
  route.check_rows(y.read(), expected, w.rows());
}

ON_BOTH_DEVICES("the residual is added after the activation, also in place") {
  for_each_route(device, [](const Route& route) {
    // An odd N leaves the rows of y unaligned.
    for (const int64_t rows : {75, 96}) {
      const Matrix w = route.matrix({rows, cols});
      for (const int64_t tokens : few_and_many) {
        for (const bool in_place : {false, true}) check_residual(route, w, tokens, in_place);
      }
    }
  });
}

void check_gate(const Route& route, const Matrix& w, int64_t tokens, const Gate& gate) {
  const int64_t outputs = w.rows() / 2;
  INFO(gate.mode, " with alpha ", gate.alpha, " and limit ", gate.limit, ", M = ", tokens, ", I = ", outputs);
  const Floats x = route.values(tokens * w.cols(), 1);
  const Floats bias = route.values(w.rows(), 2);
  Invocation call(route, "qgemm_glu");
  call.add({"w", w.weights.view()});
  call.add({"mode", gate.mode});
  call.add({"alpha", gate.alpha});
  call.add({"limit", gate.limit});
  call.input("x", x, {tokens, w.cols()});
  call.input("bias", bias, {w.rows()});
  const host::OwnedTensor& y = call.output("y", {tokens, outputs});
  call.run();
  route.check_rows(y.read(), gate.apply(w.sums(x, bias), outputs), outputs);
}

ON_BOTH_DEVICES("each mode of qgemm_glu follows its formula, and only those that clamp heed alpha or limit") {
  for_each_route(device, [](const Route& route) {
    size_t turn = 0;
    for (const int64_t outputs : {96, 75}) {
      const Matrix w = route.matrix({2 * outputs, 512});
      for (const char* mode :
           {"swiglu", "geglu", "geglu_erf", "geglu_quick", "reglu", "swiglu_oai", "swiglu_clamp"})
        check_gate(route, w, few_and_many[turn++ % 2], {mode, 0.8, 1.25});
      check_gate(route, w, few_and_many[turn++ % 2], {"swiglu_oai"});
    }
  });
}

// The up matrix has other scales, so that one's planes cannot stand in for the other's.
void check_two_matrices(const Route& route, int64_t outputs, int64_t tokens, bool has_bias) {
  INFO("M = ", tokens, ", I = ", outputs, ", bias ", has_bias);
  const Matrix gate = route.matrix({outputs, cols});
  const Floats dense = host::normal_values(outputs * cols, 7, 0.02F);
  const host::OwnedWeights canonical = host::quantize(registry(), route.format, dense, {outputs, cols});
  const Matrix up{place(canonical, route.device, route.layout),
                  host::dequantize(registry(), canonical.view()).read()};
  const Floats x = route.values(tokens * cols, 1);
  const Floats biases[] = {route.values(has_bias ? outputs : 0, 2), route.values(has_bias ? outputs : 0, 3)};
  Invocation call(route, "qgemm_gate_up");
  call.add({"w_gate", gate.weights.view()});
  call.add({"w_up", up.weights.view()});
  call.input("x", x, {tokens, cols});
  if (has_bias) {
    call.input("bias_gate", biases[0], {outputs});
    call.input("bias_up", biases[1], {outputs});
  }
  const host::OwnedTensor& y = call.output("y", {tokens, outputs});
  call.run();

  Exact expected = gate.sums(x, biases[0]);
  const Exact ups = up.sums(x, biases[1]);
  for (size_t i = 0; i < ups.size(); ++i) expected[i] = Gate{"swiglu"}.apply({expected[i], ups[i]}, 1)[0];
  route.check_rows(y.read(), expected, outputs);
}

ON_BOTH_DEVICES("qgemm_gate_up gates one matrix by the other") {
  for_each_route(device, [](const Route& route) {
    for (const int64_t outputs : {96, 75}) {
      for (const int64_t tokens : few_and_many) {
        for (const bool has_bias : {false, true}) check_two_matrices(route, outputs, tokens, has_bias);
      }
    }
  });
}

ON_BOTH_DEVICES("activations=bf16 rounds x and no more, whatever its size and the dtype of y") {
  for_each_route(device, [](const Route& route) {
    const Matrix w = route.matrix({96, cols});
    for (const int64_t tokens : {1, 5, 70}) {
      for (const float size : {1e-25F, 1.0F, 1e25F}) {
        INFO("M = ", tokens, ", x of size ", size);
        const Floats x = host::normal_values(tokens * cols, 1, size), rounded = host::round_to(x, QC_BF16);
        const auto product = [&](const Floats& values) {
          Invocation call(route, "qgemm");
          call.add({"w", w.weights.view()});
          call.add({"activations", "bf16"});
          call.input("x", values, {tokens, cols}, QC_F32);
          const host::OwnedTensor& y = call.output("y", {tokens, w.rows()}, tokens == 5 ? QC_BF16 : QC_F32);
          call.run();
          return y.read();
        };
        const Floats y = product(x);
        CHECK(host::row_error(y, w.sums(x), w.rows()).relative <= host::row_tolerance(QC_BF16));
        CHECK(y == product(rounded));
      }
    }
  });
}

void check_matrices(const Route& route, const std::vector<std::string>& formats, int64_t tokens) {
  constexpr std::array<int64_t, 3> rows{75, 40, 129};
  constexpr std::array<std::array<const char*, 3>, 3> names{
      {{"w0", "bias0", "y0"}, {"w1", "bias1", "y1"}, {"w2", "bias2", "y2"}}};
  const Floats x = route.values(tokens * cols, 1);
  Invocation call(route, "qgemm_multi");
  call.input("x", x, {tokens, cols});
  std::array<Matrix, 3> w;
  std::array<Floats, 3> bias;
  std::array<host::OwnedTensor, 3> y;
  std::string listed;
  for (size_t i = 0; i < formats.size(); ++i) {
    listed += " " + formats[i];
    w[i] = route.matrix({rows[i], cols}, formats[i]);
    call.add({names[i][0], w[i].weights.view()});
    if (i != formats.size() - 2) {
      bias[i] = route.values(rows[i], 2 + i);
      call.input(names[i][1], bias[i], {rows[i]});
    }
    y[i] = call.output(names[i][2], {tokens, rows[i]});
  }
  INFO("M = ", tokens, ", formats", listed);
  call.run();
  for (size_t i = 0; i < formats.size(); ++i) route.check_rows(y[i].read(), w[i].sums(x, bias[i]), rows[i]);
}

ON_BOTH_DEVICES("qgemm_multi gives each matrix its own product, whatever their formats") {
  for_each_route(device, [](const Route& route) {
    const std::string& own = route.format;
    for (const int64_t tokens : few_and_many) {
      check_matrices(route, {own, own}, tokens);
      check_matrices(route, {own, own, own}, tokens);
      check_matrices(route, {own, "q4_K", own}, tokens);
    }
    check_matrices(route, {own, "hqq"}, few_and_many[1]);
    check_matrices(route, {own, "q4_K", "hqq"}, few_and_many[0]);
  });
}

ON_BOTH_DEVICES("a repeated entry of perm is a fault") {
  for_each_route(device, [](const Route& route) {
    const Matrix w = route.matrix({40, cols});
    std::vector<int32_t> perm = host::random_permutation(cols, 3);
    perm[411] = perm[7];
    Invocation call(route, "qgemm");
    call.add({"w", w.weights.view()});
    call.input("x", route.values(3 * cols, 1), {3, cols});
    call.integers("perm", perm);
    call.output("y", {3, w.rows()});
    call.check_index_fault("perm[411]");
  });
}

Floats invariant_product(const Route& route, const Matrix& w, std::span<const float> x,
                         bool has_norm = false) {
  const int64_t tokens = std::ssize(x) / w.cols();
  Invocation call(route, "qgemm");
  call.add({"w", w.weights.view()});
  call.add({"batch_invariant", true});
  if (has_norm) {
    call.add({"norm", "rms"});
    call.input("norm_weight", route.values(w.cols(), 5), {w.cols()});
  }
  call.input("x", x, {tokens, w.cols()});
  const host::OwnedTensor& y = call.output("y", {tokens, w.rows()});
  call.run();
  return y.read();
}

// Few rows and a long K, where a kernel is most tempted to split K.
void check_invariance(const Route& route, const Matrix& w) {
  constexpr int64_t most = 700;
  const Floats x = route.values(most * w.cols(), 1);
  const Floats whole = invariant_product(route, w, x);
  const auto rows_of = [](const Floats& all, int64_t width, int64_t first, int64_t count) {
    return std::span(all).subspan(first * width, count * width);
  };
  const auto check_same = [&](std::span<const float> y, int64_t first) {
    CHECK_SAME_BYTES(host::encode(y, QC_F32),
                     host::encode(rows_of(whole, w.rows(), first, std::ssize(y) / w.rows()), QC_F32),
                     sizeof(float));
  };
  route.check_rows({whole.begin(), whole.begin() + 3 * w.rows()}, w.sums(rows_of(x, w.cols(), 0, 3)),
                   w.rows());
  for (const int64_t tokens : {1, 7, 16, 33, 64, 200}) {
    CAPTURE(tokens);
    const int64_t first = most - 1 - 3 * tokens;
    check_same(invariant_product(route, w, rows_of(x, w.cols(), first, tokens)), first);
  }

  const Floats normed = invariant_product(route, w, rows_of(x, w.cols(), 0, 140), true);
  for (const int64_t tokens : {1, 7}) {
    INFO("after a norm, M = ", tokens);
    CHECK(std::ranges::equal(invariant_product(route, w, rows_of(x, w.cols(), 9, tokens), true),
                             rows_of(normed, w.rows(), 9, tokens)));
  }

  INFO("among large strangers and NaN");
  Floats strangers = route.values(33 * w.cols(), 4);
  for (float& value : strangers) value *= 1000;
  strangers[19 * w.cols()] = NAN;
  std::copy_n(x.begin(), w.cols(), &strangers[20 * w.cols()]);
  check_same(rows_of(invariant_product(route, w, strangers), w.rows(), 20, 1), 0);
}

ON_BOTH_DEVICES("with batch_invariant a row's bits depend neither on M nor on its neighbours") {
  for_each_route(device, [](const Route& route) {
    const Matrix w = route.matrix({72, 2048});
    if (!route.variant.starts_with("stream")) return check_invariance(route, w);
    CHECK_THROWS_WITH_AS(invariant_product(route, w, route.values(w.cols(), 1)),
                         doctest::Contains("batch invariant"), Error);
  });
}

}  // namespace
}  // namespace qc::test
