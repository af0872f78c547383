#include "routes.hpp"

#include "harness/guarded.hpp"

#include <cmath>
#include <numbers>

namespace qc::test {
namespace {

// Each expert has a size of its own and is decoded alone, so nothing that it is judged by can mix them up.
Matrix make_matrix(const std::string& format, host::WeightShape shape) {
  Floats all;
  Floats decoded;
  for (int64_t expert = 0; expert < shape.experts; ++expert) {
    const float sigma = (1 - 0.15F * static_cast<float>(expert)) / std::sqrt(static_cast<float>(shape.cols));
    const Floats dense = host::normal_values(shape.rows * shape.cols, 100 * shape.rows + expert, sigma);
    const host::OwnedWeights alone = host::quantize(registry(), format, dense, {shape.rows, shape.cols});
    const Floats values = host::dequantize(registry(), alone.view()).read();
    all.insert(all.end(), dense.begin(), dense.end());
    decoded.insert(decoded.end(), values.begin(), values.end());
  }
  return {host::quantize(registry(), format, all, shape), decoded};
}

// Only the kernels for Hopper may be missing.
bool has_variant(Device device, const std::string& format, const std::string& variant) {
  try {
    (void)registry().plan(
        "qgemm", device,
        {{"format", format}, {"dtype", "f16"}, {"variant", variant}, {"M", 1}, {"N", 64}, {"K", 256}});
    return true;
  } catch (const Error& error) {
    if (error.status() != QC_NOT_IMPLEMENTED || !variant.ends_with("sm90")) throw;
    return false;
  }
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double gated(const Gate& gate, double a, double b) {
  if (gate.mode == "reglu") return std::max(a, 0.0) * b;
  if (gate.mode == "geglu") return host::gelu_tanh(a) * b;
  if (gate.mode == "geglu_erf") return gelu_erf(a) * b;
  if (gate.mode == "geglu_quick") return a * sigmoid(1.702 * a) * b;
  if (gate.mode == "swiglu") return a * sigmoid(a) * b;
  a = std::min(a, gate.limit);
  if (gate.mode == "swiglu_clamp") return a * sigmoid(a) * std::clamp(b, -gate.limit, gate.limit);
  return a * sigmoid(gate.alpha * a) * (1 + std::clamp(b, -gate.limit, gate.limit));
}

}  // namespace

Exact Matrix::sums(std::span<const float> x, const Floats& bias, int64_t expert) const {
  const auto of_expert = std::span(decoded).subspan(expert * rows() * cols(), rows() * cols());
  Exact result = host::reference_product(x, of_expert, cols());
  for (int64_t i = 0; i < std::ssize(result) && !bias.empty(); ++i)
    result[i] += bias[expert * rows() + i % rows()];
  return result;
}

Floats Route::values(int64_t count, uint64_t seed) const {
  static std::map<std::pair<uint64_t, qc_dtype>, Floats> longest;
  Floats& known = longest[{seed, dtype}];
  if (std::ssize(known) < count) known = host::round_to(host::normal_values(count, seed), dtype);
  return {known.begin(), known.begin() + count};
}

Matrix Route::matrix(host::WeightShape shape, const std::string& in_format) const {
  static std::map<std::tuple<std::string, int64_t, int64_t, int64_t>, Matrix> made;
  const std::string& name = in_format.empty() ? format : in_format;
  const auto [found, is_new] = made.try_emplace({name, shape.rows, shape.cols, shape.experts});
  if (is_new) found->second = make_matrix(name, shape);
  return {place(found->second.weights, device, layout), found->second.decoded};
}

double Route::tolerance() const {
  return host::product_tolerance(dtype, registry().weights(format.c_str(), 64, 256, device, layout));
}

void Route::check_rows(const Floats& actual, const Exact& expected, int64_t cols) const {
  const host::RowError error = host::row_error(actual, expected, cols);
  INFO("row ", error.row, " of ", std::ssize(expected) / cols, ", which have ", cols, " columns");
  CHECK(error.relative <= tolerance());
}

void for_each_route(Device device, const std::function<void(const Route&)>& body,
                    const std::vector<std::string>& formats) {
  std::vector<std::pair<Layout, std::string>> paths{{Layout::canonical, "auto"}, {Layout::prepared, "auto"}};
  if (device.type == QC_CUDA) {
    for (const char* variant : {"stream_sm80", "stream_sm90", "tile_sm80", "tile_sm90"}) {
      if (has_variant(device, formats.at(0), variant)) paths.emplace_back(Layout::prepared, variant);
    }
  }
  for (size_t format = 0; format < formats.size(); ++format) {
    for (size_t path = 0; path < paths.size(); ++path) {
      const Route route{device, formats[format], paths[path].first,
                        float_dtypes[(format + path) % float_dtypes.size()], paths[path].second};
      INFO(route.format, " ", name_of(route.layout), " ", name_of(route.dtype), " ", route.variant);
      body(route);
    }
  }
}

Invocation::Invocation(const Route& route, const char* operation)
    : route_(route), operation_(operation), args_{{"variant", route_.variant}} {}

const host::OwnedTensor& Invocation::input(const char* name, std::span<const float> values,
                                           std::initializer_list<int64_t> shape, qc_dtype dtype) {
  tensors_.push_back(
      host::make_tensor(registry(), values, dtype != 0 ? dtype : route_.dtype, shape, route_.device));
  add({name, tensors_.back().view()});
  return tensors_.back();
}

const host::OwnedTensor& Invocation::output(const char* name, std::initializer_list<int64_t> shape,
                                            qc_dtype dtype) {
  const auto& tensor =
      tensors_.emplace_back(registry(), dtype != 0 ? dtype : route_.dtype, shape, route_.device);
  // All ones would be a valid index, -1.
  const uint8_t filler = dtype == QC_I32 ? 0x77 : harness::nan_byte;
  host::write_bytes(tensor.buffer(), host::Bytes(tensor.buffer().bytes(), filler));
  add({name, tensor.view()});
  return tensor;
}

const host::OwnedTensor& Invocation::integers(const char* name, const std::vector<int32_t>& values,
                                              qc_dtype dtype) {
  const host::OwnedTensor& tensor = output(name, {std::ssize(values)}, dtype);
  tensor.buffer().write(values.data(), tensor.buffer().bytes());
  return tensor;
}

void Invocation::run() const {
  const Plan planned = plan();
  const Buffer workspace = registry().allocate(route_.device, planned.workspace_bytes());
  const auto stream = host::Stream::default_of(registry(), route_.device);
  stream.fill(workspace.data(), harness::nan_byte, workspace.bytes());
  planned.run(args_, stream.launch(workspace));
  stream.synchronize();
}

void Invocation::check_index_fault(const std::string& named) const {
  const Fault fault = run_for_fault(operation_, route_.device, args_);
  CHECK(fault.status_word == QC_FAULT_INDEX);
  if (route_.device.type == QC_CPU) {
    CHECK_CONTAINS(fault.error, named);
  } else {
    CHECK(fault.error == "");
  }
}

double gelu_erf(double x) { return x / 2 * (1 + std::erf(x / std::numbers::sqrt2)); }

Exact Gate::apply(const Exact& sums, int64_t outputs) const {
  Exact result;
  for (int64_t first = 0; first < std::ssize(sums); first += 2 * outputs) {
    for (int64_t i = first; i < first + outputs; ++i)
      result.push_back(gated(*this, sums[i], sums[i + outputs]));
  }
  return result;
}

}  // namespace qc::test
