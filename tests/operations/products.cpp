#include "products.hpp"

#include "common/reference.hpp"
#include "harness/suite.hpp"

namespace qc::test {

std::optional<Plan> Path::plan(std::vector<Arg> args) const {
  args.emplace_back("w", weights.view());
  for (const auto& [name, value] : tuning) args.emplace_back(name.c_str(), value);
  try {
    return registry().plan("qgemm", device(), args);
  } catch (const Error& error) {
    if (tuning.empty() || error.status() != QC_NOT_IMPLEMENTED) throw;
    return std::nullopt;
  }
}

std::vector<harness::Words> tunings_for(const host::OwnedWeights& weights) {
  static const auto declared = harness::tunings(harness::read_declaration(registry(), "qgemm"));
  std::vector<harness::Words> tunings(1);
  if (weights.view().device.type == QC_CUDA && weights.layout() == Layout::prepared) {
    tunings.insert(tunings.end(), declared.begin() + 1, declared.end());  // The first is the default.
  }
  return tunings;
}

std::string name_of(const harness::Words& tuning) { return tuning.empty() ? "" : tuning.begin()->second; }

void for_each_path(Device device, host::WeightShape shape, float sigma,
                   const std::function<void(const Path&)>& body) {
  for (const host::FormatInfo& format : formats_with("qgemm", device)) {
    const host::OwnedWeights canonical = normal_weights(format, shape, 1, sigma);
    Path path;
    path.decoded = host::dequantize(registry(), canonical.view()).read();
    for (const Layout layout : layouts) {
      path.weights = place(canonical, device, layout);
      for (const harness::Words& tuning : tunings_for(path.weights)) {
        for (const qc_dtype dtype : float_dtypes) {
          path.dtype = dtype;
          path.tuning = tuning;
          INFO(format.name, " ", name_of(layout), " ", name_of(dtype), " ", path.rows(), " x ", path.cols(),
               " ", name_of(tuning));
          body(path);
        }
      }
    }
  }
}

host::OwnedTensor index_tensor(const std::vector<int32_t>& values, Device device) {
  host::OwnedTensor tensor(registry(), QC_I32, {std::ssize(values)}, device);
  tensor.buffer().write(values.data(), tensor.buffer().bytes());
  return tensor;
}

std::optional<std::vector<float>> multiply(const Path& path, const std::vector<float>& x,
                                           const Extras& extras) {
  const Device device = path.device();
  const int64_t tokens = std::ssize(x) / path.cols();
  const auto input = host::make_tensor(registry(), x, path.dtype, {tokens, path.cols()}, device);
  const auto bias = host::make_tensor(registry(), extras.bias, path.dtype, {std::ssize(extras.bias)}, device);
  const auto perm = index_tensor(extras.perm, device);
  const host::OwnedTensor y(registry(), path.dtype, {tokens, path.rows()}, device);
  std::vector<Arg> args{{"x", input.view()}, {"y", y.view()}};
  if (!extras.bias.empty()) args.emplace_back("bias", bias.view());
  if (!extras.perm.empty()) args.emplace_back("perm", perm.view());
  if (extras.gelu) args.emplace_back("activation", "gelu_tanh");
  if (extras.batch_invariant) args.emplace_back("batch_invariant", true);
  if (extras.launch_shape >= 0) args.emplace_back("launch_shape", extras.launch_shape);

  const std::optional<Plan> plan = path.plan(args);
  if (!plan) return std::nullopt;
  const Buffer workspace = registry().allocate(device, plan->workspace_bytes());
  const auto stream = host::Stream::default_of(registry(), device);
  stream.fill(y.buffer().data(), harness::nan_byte, y.buffer().bytes());
  args.emplace_back("w", path.weights.view());
  plan->run(args, stream.launch(workspace));
  return y.read();
}

void check_product(const Path& path, const std::vector<float>& x, const std::vector<float>& y,
                   const Extras& extras) {
  std::vector<float> input = host::round_to(x, path.dtype);
  if (!extras.perm.empty()) {
    const std::vector<float> unpermuted = input;
    const size_t cols = extras.perm.size();
    for (size_t i = 0; i < input.size(); ++i) input[i] = unpermuted[i / cols * cols + extras.perm[i % cols]];
  }
  const std::vector<float> bias = host::round_to(extras.bias, path.dtype);
  std::vector<double> expected = host::reference_product(input, path.decoded, path.cols());
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!bias.empty()) expected[i] += bias[i % bias.size()];
    if (extras.gelu) expected[i] = host::gelu_tanh(expected[i]);
  }
  const host::RowError error = host::row_error(y, expected, path.rows());
  INFO("row ", error.row, " of ", std::ssize(x) / path.cols());
  CHECK(error.relative <= host::product_tolerance(path.dtype, path.weights.view()));
}

void multiply_and_check(const Path& path, const std::vector<float>& x, const Extras& extras) {
  if (const auto y = multiply(path, x, extras)) check_product(path, x, *y, extras);
}

}  // namespace qc::test
