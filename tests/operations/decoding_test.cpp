// What shortens a model's step: the norm or gate within a product, products by choices, and the next weights.
#include "routes.hpp"

#include <cmath>

namespace qc::test {
namespace {

// The simulator has these three.
const std::vector<std::string> formats{"q4_K", "q8_0", "fp8_raw"};

struct Normed {
  Floats sum, values;
};

Normed normalise(const Floats& x, const Floats& residual, const Floats& weight, qc_dtype dtype) {
  Normed normed{x, {}};
  for (size_t i = 0; i < residual.size(); ++i) normed.sum[i] += residual[i];
  normed.sum = host::round_to(normed.sum, dtype);
  for (size_t first = 0; first < x.size(); first += weight.size()) {
    double squares = 0;
    for (size_t i = 0; i < weight.size(); ++i) squares += std::pow(normed.sum[first + i], 2);
    const double rms = std::sqrt(squares / static_cast<double>(weight.size()) + 0.25);
    for (size_t i = 0; i < weight.size(); ++i)
      normed.values.push_back(static_cast<float>(normed.sum[first + i] / rms * (weight[i] + 1)));
  }
  return normed;
}

// With eps 0.25 and an offset of 1. x is so large that its squares, or it times the weight, overflow f16.
Normed add_norm(Invocation& call, const Route& route, int64_t tokens, int64_t cols, bool has_residual) {
  Floats x = route.values(tokens * cols, 1);
  x[3] = 32768;
  Floats weight = route.values(cols, 5);
  weight[3] = 4;
  const Floats residual = route.values(has_residual ? tokens * cols : 0, 4);
  for (const Arg& setting : {Arg{"norm", "rms"}, Arg{"eps", 0.25}, Arg{"norm_weight_offset", 1.0}})
    call.add(setting);
  for (size_t i = 4; i < x.size(); ++i) x[i] *= 1024;
  call.input("x", x, {tokens, cols});
  call.input("norm_weight", weight, {cols});
  if (has_residual) call.input("x_residual", residual, {tokens, cols});
  return normalise(x, residual, weight, route.dtype);
}

void check_normed_matrices(const Route& route, int64_t tokens, int64_t cols,
                           const std::string& second_format) {
  INFO("M = ", tokens, ", K = ", cols, ", with ", second_format);
  const Matrix first = route.matrix({96, cols}), second = route.matrix({40, cols}, second_format);
  Invocation call(route, "qgemm_multi");
  call.add({"w0", first.weights.view()});
  call.add({"w1", second.weights.view()});
  const Normed normed = add_norm(call, route, tokens, cols, true);
  const host::OwnedTensor &sum = call.output("x_sum", {tokens, cols}), &y0 = call.output("y0", {tokens, 96}),
                          &y1 = call.output("y1", {tokens, 40});
  call.run();
  CHECK(sum.read() == normed.sum);
  route.check_rows(y0.read(), first.sums(normed.values), 96);
  route.check_rows(y1.read(), second.sums(normed.values), 40);
}

ON_BOTH_DEVICES("when decoding, a product applies the norm before it") {
  const auto check = [](const Route& route) {
    // In q8_0 the second K ends within a k-tile.
    for (const int64_t cols : {768, route.format == "q8_0" ? 4384 : 4352})
      check_normed_matrices(route, 1, cols, route.format);
    for (const int64_t tokens : {1, 3})
      check_normed_matrices(route, tokens, 768, route.format == "q8_0" ? "q4_K" : "q8_0");

    const Matrix w = route.matrix({128, 512});
    Invocation call(route, "qgemm_glu");
    call.add({"w", w.weights.view()});
    call.add({"activations", "bf16"});
    const Normed normed = add_norm(call, route, 1, 512, false);
    const host::OwnedTensor& y = call.output("y", {1, 64});
    call.run();
    const Exact expected = Gate{"swiglu"}.apply(w.sums(host::round_to(normed.values, QC_BF16)), 64);
    CHECK(host::row_error(y.read(), expected, 64).relative <= 1e-2);
  };
  for_each_route(device, check, formats);
}

// The same product, with the prologue as an operation before it and as a part of it.
void check_prologue(const Route& route, const char* activations, int64_t cols, bool is_gate) {
  INFO(std::string(activations), ", K = ", cols, ", gate ", is_gate);
  constexpr int64_t tokens = 3;
  const Matrix w = route.matrix({64, cols});
  Invocation fused(route, "qgemm"), apart(route, "qgemm");
  const Tensor x = fused.input("x", route.values(tokens * cols, 1), {tokens, cols}).view();
  const Tensor other =
      fused.input(is_gate ? "x_up" : "x_residual", route.values(tokens * cols, 2), {tokens, cols}).view();
  const Tensor between = apart.output("x", {tokens, cols}).view();
  if (is_gate) {
    fused.add({"gate", "geglu"});
    registry().call("glu", {{"a", x}, {"b", other}, {"y", between}, {"mode", "geglu"}});
  } else {
    fused.add({"norm", "rms"});
    const Tensor weight = fused.input("norm_weight", route.values(cols, 3), {cols}).view();
    registry().call("rms_norm", {{"x", x}, {"residual", other}, {"weight", weight}, {"y", between}});
  }
  const auto product = [&](Invocation& call) {
    call.add({"w", w.weights.view()});
    call.add({"activations", activations});
    const host::OwnedTensor& y = call.output("y", {tokens, 64}, QC_F32);
    call.run();
    return y.read();
  };
  const Floats expected = product(apart);
  CHECK(host::row_error(product(fused), Exact(expected.begin(), expected.end()), 64).relative <= 2e-3);
}

ON_BOTH_DEVICES("when decoding, or in int8, a product's own norm or gate equals the operation") {
  for (const qc_dtype dtype : float_dtypes) {
    const Route route{device, "q8_0", Layout::prepared, dtype, "auto"};
    for (const bool is_gate : {false, true}) {
      check_prologue(route, "auto", 544, is_gate);
      check_prologue(route, "int8", dtype == QC_F16 ? 16416 : 1120, is_gate);
    }
  }
}

ON_BOTH_DEVICES("when decoding, a norm that lacks its weight or its attribute is refused") {
  const Route route{device, "q8_0", Layout::prepared, QC_F16, "auto"};
  const Matrix w = route.matrix({32, 128});
  for (const bool has_weight : {false, true}) {
    Invocation call(route, "qgemm");
    call.add({"w", w.weights.view()});
    call.input("x", route.values(128, 1), {1, 128});
    call.output("y", {1, 32});
    has_weight ? static_cast<void>(call.input("norm_weight", route.values(128, 2), {128}))
               : call.add({"norm", "rms"});
    CHECK_THROWS_WITH_AS(call.run(), doctest::Contains("norm_weight and norm=rms go together"), Error);
  }
}

// One in five is left out, and experts repeat.
std::vector<int32_t> some_ids(int64_t count, int32_t experts) {
  std::vector<int32_t> ids(count);
  for (int32_t i = 0; i < count; ++i) ids[i] = i % 5 == 1 ? -1 : i * 7 % experts;
  return ids;
}

void check_weighted_sum(const Route& route, int64_t tokens, int64_t choices, int64_t rows) {
  INFO("T = ", tokens, ", k = ", choices, ", N = ", rows);
  constexpr int64_t experts = 3, cols = 512;
  const Matrix w = route.matrix({rows, cols, experts});
  const std::vector<int32_t> ids = some_ids(tokens * choices, experts);
  Floats xs = route.values(tokens * choices * cols, 1);
  const Floats bias = route.values(experts * rows, 2), weights = route.values(tokens * choices, 3),
               scales{2, -1, 0.5};
  Exact expected(tokens * rows);
  for (int64_t choice = 0; choice < tokens * choices; ++choice) {
    const std::span x = std::span(xs).subspan(choice * cols, cols);
    if (ids[choice] < 0) {
      std::ranges::fill(x, NAN);
      continue;
    }
    const Exact own = w.sums(x, bias, ids[choice]);
    for (int64_t row = 0; row < rows; ++row)
      expected[choice / choices * rows + row] += own[row] * weights[choice] * scales[ids[choice]];
  }
  Invocation call(route, "moe_choices_qgemm");
  call.add({"w", w.weights.view()});
  call.input("xs", xs, {tokens * choices, cols});
  call.output("ids", {tokens, choices}, QC_I32).buffer().write(ids.data(), ids.size() * sizeof(int32_t));
  call.input("weights", weights, {tokens, choices}, QC_F32);
  call.input("bias", bias, {experts, rows});
  call.input("expert_scale", scales, {experts}, QC_F32);
  const host::OwnedTensor& y = call.output("y", {tokens, rows});
  call.run();
  route.check_rows(y.read(), expected, rows);
}

ON_BOTH_DEVICES("when decoding, a token's choices are weighted and added") {
  const auto check = [](const Route& route) {
    if (route.variant.starts_with("tile")) return;
    check_weighted_sum(route, 1, 5, 70);   // by two blocks of a cluster
    check_weighted_sum(route, 3, 11, 96);  // in several passes
  };
  for_each_route(device, check, formats);
}

ON_BOTH_DEVICES("when decoding, naming the next weights changes no bit") {
  const Route route{device, "q4_K", Layout::prepared, QC_F16, "auto"};
  const Matrix w = route.matrix({96, 768});
  const host::OwnedWeights next(registry(), "q4_K", {4096, 4096}, device, Layout::prepared);
  Invocation call(route, "qgemm");
  call.add({"w", w.weights.view()});
  call.input("x", route.values(768, 1), {1, 768});
  const host::OwnedTensor& y = call.output("y", {1, 96});
  call.run();
  const Floats plain = y.read();
  host::write_bytes(y.buffer(), host::Bytes(y.buffer().bytes()));
  const Plan plan = call.plan();
  const Buffer workspace = registry().allocate(device, plan.workspace_bytes());
  Launch launch(nullptr, workspace.data(), workspace.bytes());
  Weights named = next.view();
  launch.next_weights = &named;
  plan.run(call.args(), launch);
  CHECK(y.read() == plain);

  named.device.ordinal = 7;
  CHECK_THROWS_WITH_AS(plan.run(call.args(), launch), doctest::Contains("next_weights are not on"), Error);
}

}  // namespace
}  // namespace qc::test
