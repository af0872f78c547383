// qgemm with activations=int8: against fp64, against the CPU's codes, and where integers could overflow.
#include "common/reference.hpp"
#include "products.hpp"

#include <cmath>

namespace qc::test {
namespace {

Path int8_path(const host::OwnedWeights& canonical, Device device) {
  return {place(canonical, device, Layout::prepared),
          host::dequantize(registry(), canonical.view()).read(),
          QC_F32,
          {{"activations", "int8"}}};
}

void for_each_variant(Path path, const std::function<void(const Path&)>& body) {
  for (const char* variant : {"auto", "tile_sm80"}) {
    if (path.device().type == QC_CPU && variant != std::string_view("auto")) continue;
    INFO(std::string(path.weights.view().format), " ", std::string(variant));
    path.tuning["variant"] = variant;
    body(path);
  }
}

double error_from_fp64(const Path& path, const std::vector<float>& x) {
  const auto expected = host::reference_product(host::round_to(x, path.dtype), path.decoded, path.cols());
  return host::row_error(multiply(path, x).value(), expected, path.rows()).relative;
}

host::OwnedWeights quantized(const char* format, const std::vector<float>& values, int64_t cols) {
  const host::WeightShape shape{std::ssize(values) / cols, cols};
  host::OwnedWeights weights(registry(), format, shape, cpu);
  registry().call("quantize",
                  {{"dense", Tensor(values.data(), QC_F32, {shape.rows, cols})}, {"w", weights.view()}});
  return weights;
}

// Each k-tile of each token has a size of its own, so the accumulators shift both ways.
std::vector<float> uneven_tokens(int64_t tokens, int64_t cols, uint64_t seed) {
  std::vector<float> x = host::normal_values(tokens * cols, seed);
  host::Random random(seed);
  float size = 1;
  for (int64_t i = 0; i < std::ssize(x); ++i) {
    if (i % cols % 128 == 0) size = std::ldexp(1.0F, static_cast<int>(random.below(7)) - 3);
    x[i] *= size;
  }
  return x;
}

// Every 37th column is a hundred times the others. Some share a slot, and the last is in a short k-tile.
std::vector<float> with_outliers(std::vector<float> x, int64_t cols) {
  for (int64_t i = 0; i < std::ssize(x); ++i) x[i] *= (cols - 1 - i % cols) % 37 == 0 ? 100 : 1;
  return x;
}

ON_BOTH_DEVICES("int8 products of seeded shapes and sizes agree with fp64") {
  host::Random random(1);
  for (const host::FormatInfo& format : formats_with("qgemm", device)) {
    for (const float sigma : {0.05F, 1e-3F, 30.0F}) {
      Path path = int8_path(
          normal_weights(format, {200 + random.below(100), 256 + random.below(800)}, 1, sigma), device);
      path.dtype = float_dtypes[random.below(3)];
      const auto x = uneven_tokens(1 + random.below(20), path.cols(), random.next());
      for_each_variant(
          path, [&](const Path& each) { CHECK(error_from_fp64(each, x) <= host::int8_product_tolerance); });
    }
  }
}

void check_launch_shapes(const Path& path, const std::vector<float>& x, const std::vector<double>& expected) {
  for (int shape = 0;; ++shape) {
    CAPTURE(shape);
    try {
      const std::vector<float> y = multiply(path, x, {.launch_shape = shape}).value();
      CHECK(host::row_error(y, expected, path.rows()).relative <= 2e-3);
    } catch (const Error& error) {
      REQUIRE((shape > 0 && error.status() == QC_INVALID_ARGUMENT));
      return;
    }
  }
}

TEST_CASE("in int8, every launch shape multiplies the codes that the CPU does" * doctest::test_suite("gpu")) {
  const std::optional<Device> device = gpu();
  if (!device) return;
  for (const host::FormatInfo& format : formats_with("qgemm", *device)) {
    // The weights are expanded first for more than 768 tokens. The formats share the code for persistent
    // blocks.
    for (const int64_t tokens : {format.name == "q4_K" ? 700 : 140, 777}) {
      CAPTURE(tokens);
      const host::OwnedWeights canonical = normal_weights(format, {format.name == "q4_K" ? 300 : 70, 416}, 1);
      const int64_t cols = canonical.shape().cols;
      const auto x = with_outliers(uneven_tokens(tokens, cols, 2), cols);
      const std::vector<float> on_cpu = multiply(int8_path(canonical, cpu), x).value();
      for_each_variant(int8_path(canonical, *device), [&](const Path& path) {
        check_launch_shapes(path, x, {on_cpu.begin(), on_cpu.end()});
      });
    }
  }
}

std::vector<float> unbiased_product(const char* operation, const host::OwnedWeights& canonical,
                                    int64_t outputs, qc_dtype dtype, Device device) {
  constexpr int64_t tokens = 777;
  const int64_t cols = canonical.shape().cols;
  const host::OwnedWeights w = place(canonical, device, Layout::prepared);
  const auto x = host::make_tensor(registry(), with_outliers(host::normal_values(tokens * cols, 2), cols),
                                   dtype, {tokens, cols}, device);
  const host::OwnedTensor y(registry(), dtype, {tokens, outputs}, device);
  const Fault fault = run_for_fault(
      operation, device, {{"x", x.view()}, {"w", w.view()}, {"y", y.view()}, {"activations", "int8"}});
  CHECK(fault.status_word == 0);
  return y.read();
}

TEST_CASE("in int8, whole n-tiles of 16-bit results agree with the CPU" * doctest::test_suite("gpu")) {
  const std::optional<Device> device = gpu();
  if (!device) return;
  const host::OwnedWeights w = quantized("q4_K", host::normal_values(int64_t{448} * 256, 1, 0.05F), 256);
  const auto check = [&](const char* operation, int64_t outputs, qc_dtype dtype) {
    const std::vector<float> on_cpu = unbiased_product(operation, w, outputs, dtype, cpu);
    CHECK(host::row_error(unbiased_product(operation, w, outputs, dtype, *device),
                          std::vector<double>(on_cpu.begin(), on_cpu.end()), outputs)
              .relative <= host::row_tolerance(dtype));
  };
  check("qgemm", 448, QC_F16);
  check("qgemm_glu", 224, QC_BF16);
}

ON_BOTH_DEVICES("in int8, a group's offset costs no precision") {
  constexpr int64_t rows = 512, cols = 1024;
  std::vector<float> weights = host::normal_values(rows * cols, 1, 0.05F);
  // A constant token meets only the rotated columns that have the offsets. Rounding them twice gives 1.4e-2.
  for_each_variant(int8_path(quantized("q4_K", weights, cols), device), [&](const Path& path) {
    CHECK(error_from_fp64(path, std::vector<float>(cols, 1.0F)) <= 1e-2);
  });
  // An outlier gives its group a large offset, which must not set the row's scale.
  for (int64_t row = 0; row < rows; ++row) weights[row * cols + row] = 1.5F;
  for_each_variant(int8_path(quantized("q4_K", weights, cols), device), [&](const Path& path) {
    CHECK(error_from_fp64(path, host::normal_values(cols, 2)) <= host::int8_product_tolerance);
  });
}

ON_BOTH_DEVICES("in int8, an outlier leaves the other k-tiles their precision") {
  constexpr int64_t rows = 64, cols = 1024;
  std::vector<float> weights = host::normal_values(rows * cols, 1, 0.05F),
                     x = host::normal_values(3 * cols, 2);
  for (int64_t row = 0; row < rows; ++row) std::fill_n(&weights[row * cols], 256, 0.0F);
  for (int64_t token = 0; token < 3; ++token) x[token * cols + 100 * token] = 1000;
  for_each_variant(int8_path(quantized("q4_K", weights, cols), device), [&](const Path& path) {
    CHECK(error_from_fp64(path, x) <= host::int8_product_tolerance);
  });
}

ON_BOTH_DEVICES("in int8, from 4 bits on, columns that are large in many tokens keep bf16's precision") {
  constexpr int64_t tokens = 40;
  for (const host::FormatInfo& format : formats_with("qgemm", device)) {
    if (2 * format.block_bytes < format.block_rows * format.block_length) continue;
    const Path path = int8_path(normal_weights(format, {70, 544}, 1), device);
    const int64_t cols = path.cols();
    std::vector<float> x = host::normal_values(tokens * cols, 2);
    for (int64_t token = 0; token < tokens; ++token) {
      for (const int64_t column : {int64_t{21}, int64_t{262}, int64_t{367}, cols - 400})
        x[token * cols + column] *= 300;
    }
    x[100] = 1e5;  // As in a sequence's first token.
    for_each_variant(path, [&](const Path& each) { CHECK(error_from_fp64(each, x) <= 5e-3); });
  }
}

ON_BOTH_DEVICES("in int8, batch_invariant takes no outliers, and a sampled NaN spoils only its token") {
  constexpr int64_t tokens = 16, rows = 40, cols = 512;
  const auto x = with_outliers(host::normal_values(tokens * cols, 1), cols);
  const host::OwnedWeights weights = quantized("q4_K", host::normal_values(rows * cols, 2), cols);
  for_each_variant(int8_path(weights, device), [&](const Path& path) {
    const auto all = multiply(path, x, {.batch_invariant = true}).value();
    const auto first = multiply(path, {x.begin(), x.begin() + cols}, {.batch_invariant = true}).value();
    CHECK(std::equal(first.begin(), first.end(), all.begin()));
    std::vector<float> spoilt = x;
    spoilt[cols - 1] = INFINITY;
    spoilt[cols + 5] = NAN;
    const auto y = multiply(path, spoilt).value();
    for (int64_t i = 0; i < tokens * rows; ++i)
      CHECK((i < 2 * rows ? std::isnan(y[i]) : std::isfinite(y[i])));
  });
}

ON_BOTH_DEVICES("in int8, the largest sums fit the accumulators") {
  for (const int64_t cols : {1024, 16384, 131072}) {
    CAPTURE(cols);
    // One value in 16 is 16 full codes once it is rotated. The last k-tile asks for the finest unit there is.
    std::vector<float> weights(32 * cols), x(2 * cols);
    for (size_t i = 0; i < weights.size(); i += 16) weights[i] = 1;
    for (int64_t i = 0; i < cols; i += 16) {
      x[i] = i < cols - 128 ? 1 : 1e-6F;
      x[cols + i] = i < 256 ? -1 : -0x1p-9F;
    }
    for_each_variant(int8_path(quantized("q8_0", weights, cols), device), [&](const Path& path) {
      const auto y = multiply(path, x, {.batch_invariant = true}).value();
      const auto expected = host::reference_product(x, path.decoded, cols);
      CHECK(y[0] == doctest::Approx(expected[0]).epsilon(1e-2));
      // So many k-tiles leave no room for a finer unit.
      if (cols <= 1024) CHECK(y[32] == doctest::Approx(expected[32]).epsilon(1e-2));
    });
  }
  const Weights wide = registry().weights("q4_K", 32, 131072 + 256, device, Layout::prepared);
  CHECK_THROWS_WITH_AS(
      static_cast<void>(registry().plan("qgemm", device,
                                        {{"w", wide}, {"dtype", "f16"}, {"M", 1}, {"activations", "int8"}})),
      doctest::Contains("a K of at most 131072"), Error);
}

ON_BOTH_DEVICES("in int8, a block of zeros may have a large scale") {
  constexpr int64_t rows = 32, cols = 256, block_bytes = 34;
  const host::OwnedWeights weights = quantized("q8_0", host::normal_values(rows * cols, 1, 0.01F), cols);
  host::Bytes bytes = host::read_bytes(weights.buffer());
  for (size_t at = 0; at < bytes.size(); at += cols / 32 * block_bytes) {
    std::fill_n(&bytes[at], block_bytes, 0);
    bytes[at + 1] = 0x48;  // 8 in f16
  }
  host::write_bytes(weights.buffer(), bytes);
  for_each_variant(int8_path(weights, device), [](const Path& path) {
    CHECK(error_from_fp64(path, host::normal_values(2 * cols, 2)) <= 1.5 * host::int8_product_tolerance);
  });
}

ON_BOTH_DEVICES("in int8, a token that is not finite spoils only itself, and zeros give zeros") {
  constexpr int64_t rows = 40, cols = 512;
  std::vector<float> x = host::normal_values(4 * cols, 1);
  std::fill_n(&x[3 * cols], cols, 0.0F);
  for_each_variant(
      int8_path(quantized("q4_K", host::normal_values(rows * cols, 2), cols), device), [&](const Path& path) {
        const std::vector<float> clean = multiply(path, x).value();
        std::vector<float> spoilt = x;
        spoilt[7] = NAN;
        spoilt[2 * cols + 300] = -INFINITY;
        const std::vector<float> y = multiply(path, spoilt).value();
        for (int64_t i = 0; i < 4 * rows; ++i)
          CHECK((i / rows % 2 == 0 ? std::isnan(y[i]) : y[i] == clean[i]));
        CHECK(std::all_of(&clean[3 * rows], &clean[3 * rows] + rows, [](float value) { return value == 0; }));
      });
}

TEST_CASE("a GPU refuses int8 with canonical weights" * doctest::test_suite("gpu")) {
  const std::optional<Device> device = gpu();
  if (!device) return;
  const host::OwnedWeights canonical = quantized("q4_K", host::normal_values(512, 1), 256);
  Path path = int8_path(canonical, *device);
  path.weights = place(canonical, *device, Layout::canonical);
  CHECK_THROWS_WITH_AS(multiply(path, host::normal_values(256, 2)), doctest::Contains("run prepare first"),
                       Error);
}

}  // namespace
}  // namespace qc::test
