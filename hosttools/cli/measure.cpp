#include "cli/measure.hpp"

#include <unistd.h>

#include <cmath>

#include "cli/matrix.hpp"
#include "cli/text.hpp"
#include "common/reference.hpp"
#include "common/timing.hpp"

namespace qc::cli {
namespace {

// The fp64 product is single-threaded, so beyond this many rows of x an even spread of them is checked.
constexpr int64_t kMostCheckedTokens = 64;
constexpr uint64_t kActivationSeed = 2;

Json stored_format(const Catalog& catalog, const checkpoint::TensorType& type) {
  const std::string name(type.name);
  if (type.gguf_id < 0 || type.block_length == 1) {
    throw Unusable(name + " is neither a packed format nor one of F32, F16 and BF16");
  }
  for (Json& format : catalog.all(QC_FORMAT)) {
    if (member(format, "gguf_type") != type.gguf_id) continue;
    if (format_number(format, "block_length") != type.block_length ||
        format_number(format, "block_bytes") != type.block_bytes) {
      throw Unusable("the format " + field(format, "name") + " claims GGUF type " + name +
                     ", but its blocks differ");
    }
    return std::move(format);
  }
  throw Unusable("no plugin provides GGUF type " + name + " (" + std::to_string(type.gguf_id) + ")");
}

void require_packable(const Catalog& catalog, const Json& format, int64_t rows, int64_t cols) {
  const std::string misfit = block_misfit(format, rows, cols);
  if (misfit.empty()) return;
  std::vector<std::string> fitting;
  for (const Json& other : catalog.all(QC_FORMAT)) {
    if (fitting.size() < 3 && block_misfit(other, rows, cols).empty())
      fitting.push_back(field(other, "name"));
  }
  throw Unusable(misfit +
                 (fitting.empty() ? "; no format fits" : "; " + join(fitting, " or ") + " would fit"));
}

// Linux grants more memory than it has and kills the process later, so the hopeless cases are refused here.
void require_memory(int64_t tokens, int64_t rows, int64_t cols) {
  const auto n = static_cast<double>(rows);
  const auto k = static_cast<double>(cols);
  const double needed = sizeof(float) * (n * k + static_cast<double>(tokens) * (n + 2 * k));
  const double present =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  if (needed <= present) return;
  throw Failure("out of memory: checking it with M = " + std::to_string(tokens) + " takes at least " +
                fixed(needed / 1e9, 1) + " GB, and this machine has " + fixed(present / 1e9, 1));
}

// Fills aligned memory on the CPU from the start of the tensor, in this machine's byte order.
void copy_stored(const checkpoint::Tensor& tensor, const Buffer& to) {
  to.write(tensor.data.data(), to.bytes());
  if (tensor.big_endian && !swap_byte_order(*tensor.type, {static_cast<std::byte*>(to.data()), to.bytes()})) {
    throw Unusable("the byte order of big-endian " + std::string(tensor.type->name) +
                   " blocks is not defined");
  }
}

std::vector<float> dense_row(const Tensor& dense, int64_t row) {
  const size_t row_bytes = static_cast<size_t>(dense.shape[1]) * qc_dtype_bytes(dense.dtype);
  return host::decode(
      {static_cast<const uint8_t*>(dense.data) + static_cast<size_t>(row) * row_bytes, row_bytes},
      dense.dtype);
}

host::OwnedWeights pack_dense(const Registry& registry, const RunSettings& settings,
                              const host::OwnedTensor& dense) {
  const int64_t cols = dense.view().shape[1];
  for (int64_t row = 0; row < dense.view().shape[0]; ++row) {
    const std::string bad = find_non_finite(dense_row(dense.view(), row), cols, row * cols);
    if (!bad.empty()) throw Failure(bad + "; only finite values can be packed");
  }
  const std::string format = field(settings.dense_format, "name");
  const Placement& placement = settings.placement;
  if (placement.device.type == QC_CPU || !has_gpu_kernel(settings.dense_format, "quantize", placement.arch)) {
    return host::quantize(registry, format, dense.view());
  }
  return host::quantize(registry, format, dense.to(registry, placement.device).view()).to(registry, cpu);
}

double relative_rms_error(const Tensor& dense, std::span<const float> decoded) {
  double error = 0;
  double power = 0;
  size_t index = 0;
  for (int64_t row = 0; row < dense.shape[0]; ++row) {
    for (const double value : dense_row(dense, row)) {
      const double difference = value - decoded[index++];
      error += difference * difference;
      power += value * value;
    }
  }
  return error == 0 ? 0 : std::sqrt(error / power);
}

// Scaled so that outputs are near 1 whatever the weights' size, as f16 could not hold them otherwise.
std::vector<float> seeded_activations(const RunSettings& settings, std::span<const float> weights,
                                      int64_t rows, int64_t cols) {
  double power = 0;
  for (const double value : weights) power += value * value;
  const double sigma = std::clamp(1 / std::sqrt(power / static_cast<double>(rows)), 1.0 / 1024, 1024.0);
  return host::round_to(
      host::normal_values(settings.tokens * cols, kActivationSeed, static_cast<float>(sigma)),
      settings.dtype);
}

std::vector<float> checked_rows(std::span<const float> matrix, int64_t tokens) {
  const int64_t count = std::min(tokens, kMostCheckedTokens);
  const int64_t cols = std::ssize(matrix) / tokens;
  std::vector<float> picked;
  for (int64_t index = 0; index < count; ++index) {
    const auto row = matrix.begin() + index * (tokens - 1) / std::max<int64_t>(count - 1, 1) * cols;
    picked.insert(picked.end(), row, row + cols);
  }
  return picked;
}

void multiply_and_time(const Registry& registry, const RunSettings& settings,
                       const host::OwnedWeights& canonical, std::span<const float> decoded,
                       Progress& progress, Measurement& result) {
  const Device device = settings.placement.device;
  progress.step("preparing");
  const host::OwnedWeights prepared = host::prepare(registry, canonical.to(registry, device));
  const std::vector<float> activations = seeded_activations(settings, decoded, result.rows, result.cols);
  const auto x =
      host::make_tensor(registry, activations, settings.dtype, {settings.tokens, result.cols}, device);
  const host::OwnedTensor y(registry, settings.dtype, {settings.tokens, result.rows}, device);
  const Plan plan =
      registry.plan("qgemm", device, {{"w", prepared.view()}, {"x", x.view()}, {"y", y.view()}});
  const Json chosen = Json::parse(plan.describe());
  result.kernel = field(chosen, "plugin") + "/" + field(chosen, "kernel");
  result.variant = field(chosen, "variant");

  progress.step("timing");
  const host::Sampling sampling = device.type == QC_CPU ? host::Sampling{0, 3} : host::Sampling{};
  result.milliseconds = host::time_plan(registry, plan, "w", host::ColdWeights(registry, prepared),
                                        {{"x", x.view()}, {"y", y.view()}}, sampling)
                            .median_ms;

  // What is checked is the output of the very runs that were timed.
  progress.step("checking");
  const auto expected =
      host::reference_product(checked_rows(activations, settings.tokens), decoded, result.cols);
  result.error = host::row_error(checked_rows(y.read(), settings.tokens), expected, result.rows).relative;
  result.tolerance = host::product_tolerance(settings.dtype, prepared.view());
}

}  // namespace

qc_dtype dense_dtype(const checkpoint::TensorType& type) {
  if (type.name == "F32") return QC_F32;
  if (type.name == "F16") return QC_F16;
  return type.name == "BF16" ? QC_BF16 : 0;
}

Measurement measure(const Catalog& catalog, const RunSettings& settings, const checkpoint::Tensor& tensor,
                    Progress& progress) {
  const Registry& registry = catalog.registry();
  const qc_dtype dtype = dense_dtype(*tensor.type);
  Measurement result;
  result.format = field(dtype != 0 ? settings.dense_format : stored_format(catalog, *tensor.type), "name");
  result.rows = tensor.shape[tensor.shape.size() - 2];
  result.cols = tensor.shape.back();
  require_memory(settings.tokens, result.rows, result.cols);

  host::OwnedTensor dense;
  host::OwnedWeights canonical;
  if (dtype != 0) {
    require_packable(catalog, settings.dense_format, result.rows, result.cols);
    progress.step("packing");
    dense = host::OwnedTensor(registry, dtype, {result.rows, result.cols}, cpu);
    copy_stored(tensor, dense.buffer());
    canonical = pack_dense(registry, settings, dense);
  } else {
    canonical = host::OwnedWeights(registry, result.format, {result.rows, result.cols}, cpu);
    if (!canonical.planes().empty())
      throw Unusable(result.format + " needs planes, which GGUF does not store");
    copy_stored(tensor, canonical.buffer());
  }
  result.weight_bytes = host::total_bytes(canonical);

  progress.step("decoding");
  const host::OwnedTensor decoded = host::dequantize(registry, canonical.view());
  const std::span<const float> values = floats_of(decoded.view());
  if (const std::string bad = find_non_finite(values, result.cols); !bad.empty()) {
    throw Failure("in " + result.format + " the weights decode to " + bad);
  }
  if (dtype != 0) result.quantization_error = relative_rms_error(dense.view(), values);
  dense = {};
  multiply_and_time(registry, settings, canonical, values, progress, result);
  return result;
}

}  // namespace qc::cli
