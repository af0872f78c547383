// qgemm against fp64, on ordinary numbers and on those that break careless kernels.
#include "common/reference.hpp"
#include "products.hpp"

#include <cmath>

namespace qc::test {
namespace {

constexpr host::WeightShape usual_shape{72, 544};
constexpr float usual_sigma = 0.05F;
// Few tokens and many, which take different kernels.
constexpr std::array<int64_t, 2> batch_sizes{5, 70};

ON_BOTH_DEVICES("products of seeded shapes and extras agree with fp64") {
  host::Random random(1);
  for (int trial = 0; trial < 3; ++trial) {
    const host::WeightShape shape{32 + random.below(100), 1 + random.below(1500)};
    for_each_path(device, shape, usual_sigma, [&](const Path& path) {
      Extras extras;
      if (random.below(2) == 0) extras.bias = host::normal_values(path.rows(), random.next());
      if (random.below(2) == 0) extras.perm = host::random_permutation(path.cols(), random.next());
      extras.gelu = random.below(2) == 0;
      INFO("bias ", !extras.bias.empty(), ", perm ", !extras.perm.empty(), ", gelu ", extras.gelu);
      const int64_t tokens = 1 + random.below(trial == 0 ? 100 : 16);
      multiply_and_check(path, host::normal_values(tokens * path.cols(), random.next()), extras);
    });
  }
}

ON_BOTH_DEVICES("weights of size 1e-4, whose scales are subnormal in f16, keep their precision") {
  for_each_path(device, usual_shape, 1e-4F, [](const Path& path) {
    // Without their tensor scales, these cannot hold anything that small.
    const std::string_view format = path.weights.view().format;
    if (format.starts_with("nvfp4") || format == "fp8_gguf") return;
    REQUIRE(host::root_mean_square(std::vector<double>(path.decoded.begin(), path.decoded.end())) > 5e-5);
    for (const int64_t tokens : batch_sizes)
      multiply_and_check(path, host::normal_values(tokens * path.cols(), 2));
  });
}

// Weights of that size, if the format's encoder takes them and gives more than zeros.
std::optional<Path> path_of_size(const host::FormatInfo& format, float sigma) {
  const host::WeightShape shape = fit(format, {200, 512});
  const auto dense = host::make_tensor(registry(), host::normal_values(shape.rows * shape.cols, 1, sigma),
                                       QC_F32, {shape.rows, shape.cols}, cpu);
  Path path;
  path.weights = host::OwnedWeights(registry(), format.name, shape, cpu);
  if (!run_for_fault("quantize", cpu, {{"dense", dense.view()}, {"w", path.weights.view()}}).error.empty())
    return {};
  path.decoded = host::dequantize(registry(), path.weights.view()).read();
  if (std::ranges::all_of(path.decoded, [](float weight) { return weight == 0; })) return {};
  return path;
}

TEST_CASE("an f32 product keeps its precision for weights far outside the range of f16" *
          doctest::test_suite("gpu")) {
  const std::optional<Device> device = gpu();
  if (!device) return;
  for (const float sigma : {1e-20F, 1e-8F, 1e-6F, 1e-5F, 2e4F, 1e5F, 1e20F}) {
    int formats = 0;
    for (const host::FormatInfo& format : formats_with("quantize", cpu)) {
      std::optional<Path> path = path_of_size(format, sigma);
      if (!path) continue;
      ++formats;
      path->weights = place(path->weights, *device, Layout::prepared);
      for (const harness::Words& tuning : tunings_for(path->weights)) {
        INFO(format.name, " at sigma ", sigma, " ", name_of(tuning));
        path->tuning = tuning;
        for (const int64_t tokens : batch_sizes) {
          Extras extras;
          if (tokens == batch_sizes[1]) extras.perm = host::random_permutation(path->cols(), 3);
          multiply_and_check(*path, host::normal_values(tokens * path->cols(), 2), extras);
        }
      }
    }
    CHECK(formats > 0);
  }
}

ON_BOTH_DEVICES("bf16 and f32 activations may lie far outside the range of f16, row by row") {
  for_each_path(device, usual_shape, usual_sigma, [](const Path& path) {
    if (path.dtype == QC_F16) return;
    constexpr std::array sizes{1e5F, 1.0F, 1e20F, 1e-12F};
    for (const int64_t tokens : batch_sizes) {
      std::vector<float> x = host::normal_values(tokens * path.cols(), 2);
      for (size_t i = 0; i < x.size(); ++i) x[i] *= sizes[i / path.cols() % sizes.size()];
      multiply_and_check(path, x);
    }
  });
}

ON_BOTH_DEVICES("activations fit f16, but the sum of a block does not") {
  for_each_path(device, usual_shape, usual_sigma, [](const Path& path) {
    for (const int64_t tokens : batch_sizes) {
      std::vector<float> x = host::normal_values(tokens * path.cols(), 2);
      // The last row is 3000 throughout; the others start with 32 such values.
      for (int64_t row = 0; row < tokens; ++row) {
        std::fill_n(&x[row * path.cols()], row + 1 < tokens ? 32 : path.cols(), 3000.0F);
      }
      multiply_and_check(path, x);
    }
  });
}

ON_BOTH_DEVICES("rows of NaN that pad a batch leave the real rows' bits alone") {
  for_each_path(device, usual_shape, usual_sigma, [](const Path& path) {
    for (const int64_t tokens : {int64_t{16}, batch_sizes[1]}) {
      CAPTURE(tokens);
      const int64_t real_rows = tokens / 2 - 3;
      std::vector<float> x = host::normal_values(tokens * path.cols(), 2);
      auto clean = multiply(path, x);
      std::fill(x.begin() + real_rows * path.cols(), x.end(), NAN);
      auto padded = multiply(path, x);
      if (!clean || !padded) continue;
      clean->resize(real_rows * path.rows());
      padded->resize(real_rows * path.rows());
      CHECK_SAME_BYTES(host::encode(*padded, QC_F32), host::encode(*clean, QC_F32), sizeof(float));
    }
  });
}

ON_BOTH_DEVICES("a perm out of range is a fault") {
  for_each_path(device, {33, 512}, usual_sigma, [&](const Path& path) {
    if (!path.tuning.empty()) return;
    const auto x = host::make_tensor(registry(), host::normal_values(3 * path.cols(), 2), path.dtype,
                                     {3, path.cols()}, device);
    const host::OwnedTensor y(registry(), path.dtype, {3, path.rows()}, device);
    for (const int32_t invalid : {-1, static_cast<int32_t>(path.cols()), INT32_MAX}) {
      CAPTURE(invalid);
      std::vector<int32_t> order = host::random_permutation(path.cols(), 3);
      order[411] = invalid;
      const host::OwnedTensor perm = index_tensor(order, device);
      const Fault fault = run_for_fault(
          "qgemm", device,
          {{"x", x.view()}, {"w", path.weights.view()}, {"perm", perm.view()}, {"y", y.view()}});
      if (device.type == QC_CUDA) {
        CHECK(fault.status_word == QC_FAULT_INDEX);
      } else {
        CHECK_CONTAINS(fault.error, "perm");
      }
    }
  });
}

}  // namespace
}  // namespace qc::test
