// Sizes past the reach of 32-bit offsets and of a grid's short axes.
#include "common/samples.hpp"
#include "harness/suite.hpp"
#include "products.hpp"

namespace qc::test {
namespace {

constexpr int64_t two_to_31 = int64_t{1} << 31;

// Skips the case when a GPU has less. The CPU's cases touch little of what they allocate.
bool has_memory(Device device, uint64_t gibibytes) {
  uint64_t available = UINT64_MAX;
  if (device.type == QC_CUDA) check(registry().runtime().free_memory(device.ordinal, &available));
  if (available >= gibibytes << 30U) return true;
  skip("the GPU has less than " + std::to_string(gibibytes) + " GiB free");
  return false;
}

void check_sampled_product(const host::OwnedWeights& weights, const host::Pattern& pattern, qc_dtype dtype,
                           int64_t tokens) {
  const Device device = weights.view().device;
  const host::DenseSample x = host::sample_activations(registry(), tokens, pattern.cols, dtype, device);
  const host::OwnedTensor y(registry(), dtype, {tokens, weights.view().rows}, device);
  const auto stream = host::Stream::default_of(registry(), device);
  for (const harness::Words& tuning : tunings_for(weights)) {
    INFO(name_of(weights.layout()), " ", name_of(dtype), " with M = ", tokens, " ", name_of(tuning));
    const auto plan = Path{weights, {}, dtype, tuning}.plan({{"x", x.tensor.view()}, {"y", y.view()}});
    if (!plan) continue;
    const Buffer workspace = registry().allocate(device, plan->workspace_bytes());
    stream.fill(y.buffer().data(), harness::nan_byte, y.buffer().bytes());
    plan->run({{"x", x.tensor.view()}, {"w", weights.view()}, {"y", y.view()}}, stream.launch(workspace));
    const host::RowError error = host::product_error(y, x.pattern, pattern);
    CHECK_MESSAGE(error.relative <= host::product_tolerance(dtype, weights.view()), "row ", error.row);
  }
}

ON_BOTH_DEVICES("70000 tokens are more than a grid's short axes hold") {
  for (const host::FormatInfo& format : formats_with("qgemm", device)) {
    CAPTURE(format.name);
    const auto sample = host::sample_packed_weights(registry(), format.name, fit(format, {33, 1}), device);
    const host::OwnedWeights prepared = host::prepare(registry(), sample.canonical);
    check_sampled_product(prepared, sample.pattern, QC_F16, 70000);
    if (device.type == QC_CPU) break;  // It has no grid, and one loop for all formats.
    check_sampled_product(prepared, sample.pattern, QC_F32, 70000);
    check_sampled_product(sample.canonical, sample.pattern, QC_BF16, 70000);
  }
}

ON_BOTH_DEVICES("large matrices with odd extents") {
  const std::vector<host::WeightShape> shapes =
      device.type == QC_CUDA ? std::vector<host::WeightShape>{{5472, 7392}, {9000, 10944}}
                             : std::vector<host::WeightShape>{{1000, 544}};
  for (const host::FormatInfo& format : formats_with("qgemm", device)) {
    for (const host::WeightShape shape : shapes) {
      INFO(format.name, " ", shape.rows, " x ", shape.cols);
      const auto sample = host::sample_packed_weights(registry(), format.name, fit(format, shape), device);
      const host::OwnedWeights prepared = host::prepare(registry(), sample.canonical);
      check_sampled_product(prepared, sample.pattern, QC_F16, 9);
      check_sampled_product(prepared, sample.pattern, QC_BF16, 129);
    }
  }
}

TEST_CASE("weights past 2^31 bytes" * doctest::test_suite("gpu")) {
  const auto device = gpu();
  if (!device || !has_memory(*device, 8)) return;
  for (const host::FormatInfo& format : formats_with("qgemm", *device)) {
    CAPTURE(format.name);
    const host::WeightShape strip = fit(format, {64, 8192});
    const auto strip_bytes =
        static_cast<int64_t>(registry().weights(format.name.c_str(), strip.rows, strip.cols).bytes);
    const host::WeightShape shape{strip.rows * (two_to_31 / strip_bytes + 17), strip.cols};
    const auto sample = host::sample_packed_weights(registry(), format.name, shape, *device);
    const host::OwnedWeights prepared = host::prepare(registry(), sample.canonical);
    check_sampled_product(sample.canonical, sample.pattern, QC_F16, 1);
    check_sampled_product(prepared, sample.pattern, QC_F16, 1);
    CHECK(host::repeats(host::unprepare(registry(), prepared).buffer(),
                        host::read_bytes(sample.packed_pattern.buffer())));
  }
}

TEST_CASE("a decoded matrix past 2^31 elements" * doctest::test_suite("gpu")) {
  const auto device = gpu();
  if (!device || !has_memory(*device, 12)) return;
  for (const host::FormatInfo& format : formats_with("dequantize", *device)) {
    const host::WeightShape shape = fit(format, {two_to_31 / 2048 + 1000, 2048});
    const auto sample = host::sample_packed_weights(registry(), format.name, shape, *device);
    for (const host::OwnedWeights& weights :
         {sample.canonical, host::prepare(registry(), sample.canonical)}) {
      INFO(format.name, " ", name_of(weights.layout()));
      CHECK(host::repeats(host::dequantize(registry(), weights.view(), QC_F16).buffer(),
                          host::encode(sample.pattern.values, QC_F16)));
    }
  }
}

// Two f16 matrices of three rows, interleaved, whose last rows start past element 2^31.
class FarRows {
 public:
  static constexpr int64_t rows = 3;
  static constexpr int64_t most_cols = 4096;

  explicit FarRows(Device device) : memory_(registry().allocate(device, offset(rows - 1, 2))) {}

  [[nodiscard]] Tensor view(int64_t matrix, int64_t cols) const {
    Tensor tensor(static_cast<char*>(memory_.data()) + offset(0, matrix), QC_F16, {rows, cols},
                  memory_.device());
    tensor.strides[0] = stride;
    tensor.strides[1] = 1;
    return tensor;
  }

  void write(int64_t matrix, const std::vector<float>& values) const {
    const host::Bytes bytes = host::encode(values, QC_F16);
    const uint64_t row_bytes = bytes.size() / rows;
    for (int64_t row = 0; row < rows; ++row)
      memory_.write(&bytes[row * row_bytes], row_bytes, offset(row, matrix));
  }

  [[nodiscard]] std::vector<float> read(int64_t matrix, int64_t cols) const {
    host::Bytes bytes(static_cast<size_t>(rows * cols * 2));
    for (int64_t row = 0; row < rows; ++row)
      memory_.read(&bytes[row * cols * 2], cols * 2, offset(row, matrix));
    return host::decode(bytes, QC_F16);
  }

 private:
  static constexpr int64_t stride = two_to_31 / 2 + 2 * most_cols;
  static uint64_t offset(int64_t row, int64_t matrix) { return 2 * (row * stride + matrix * most_cols); }

  Buffer memory_;
};

ON_BOTH_DEVICES("rows of activations past 2^31 elements") {
  if (!has_memory(device, 5)) return;
  const FarRows far(device);
  const auto stream = host::Stream::default_of(registry(), device);
  for_each_path(device, {64, 512}, 0.05F, [&](const Path& path) {
    if (path.dtype != QC_F16) return;
    const std::vector<float> values = host::normal_values(FarRows::rows * path.cols(), 2);
    far.write(0, values);
    far.write(1, std::vector<float>(FarRows::rows * path.rows()));
    const Tensor x = far.view(0, path.cols());
    const Tensor y = far.view(1, path.rows());
    const auto plan = path.plan({{"x", x}, {"y", y}});
    if (!plan) return;
    const Buffer workspace = registry().allocate(device, plan->workspace_bytes());
    plan->run({{"x", x}, {"w", path.weights.view()}, {"y", y}}, stream.launch(workspace));
    check_product(path, values, far.read(1, path.rows()));
  });
}

ON_BOTH_DEVICES("rows of dense weights past 2^31 elements") {
  if (!has_memory(device, 5)) return;
  const FarRows far(device);
  for (const host::FormatInfo& format : formats_with("quantize", device)) {
    if (format.block_rows != 1) continue;
    CAPTURE(format.name);
    const host::WeightShape shape = fit(format, {FarRows::rows, 512});
    const std::vector<float> values = host::round_to(host::normal_values(shape.rows * shape.cols, 1), QC_F16);
    far.write(0, values);
    const host::OwnedWeights packed = host::quantize(registry(), format.name, far.view(0, shape.cols));
    const host::OwnedWeights expected = host::quantize(registry(), format.name, values, shape);
    CHECK_SAME_BYTES(host::read_bytes(packed.buffer()), host::read_bytes(expected.buffer()));
    registry().call("dequantize", {{"w", packed.view()}, {"dense", far.view(1, shape.cols)}});
    CHECK(far.read(1, shape.cols) == host::dequantize(registry(), expected.view(), QC_F16).read());
  }
}

}  // namespace
}  // namespace qc::test
