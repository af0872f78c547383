#include "cli/measure.hpp"

#include <unistd.h>

#include <cmath>

#include "cli/matrix.hpp"
#include "cli/table.hpp"
#include "common/reference.hpp"
#include "common/timing.hpp"
#include "model/matrices.hpp"

namespace qc::cli {
namespace {

// The fp64 product is single-threaded, so beyond this many rows of x an even spread of them is checked.
constexpr int64_t kMostCheckedTokens = 64;
constexpr uint64_t kActivationSeed = 2;

[[noreturn]] void refuse_type(const checkpoint::TensorType& type) {
  const std::string name(type.name);
  if (type.gguf_id < 0 || type.block_length == 1)
    throw Unusable(name + " is neither a packed format nor one of F32, F16 and BF16");
  throw Unusable("no plugin provides GGUF type " + name + " (" + std::to_string(type.gguf_id) + ")");
}

void require_packable(const Catalog& catalog, const Json& format, int64_t rows, int64_t cols) {
  if (const std::string misfit = explain_misfit(catalog, format, rows, cols); !misfit.empty())
    throw Unusable(misfit);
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

host::OwnedWeights pack_dense(const Registry& registry, const RunSettings& settings, const Tensor& dense) {
  const int64_t cols = dense.shape[1];
  for (int64_t row = 0; row < dense.shape[0]; ++row) {
    const std::string bad = find_non_finite(model::row_values(dense, row), cols, row * cols);
    if (!bad.empty()) throw Failure(bad + "; only finite values can be packed");
  }
  const std::string format = field(settings.dense_format, "name");
  const Placement& placement = settings.placement;
  if (placement.device.type == QC_CPU || !has_gpu_kernel(settings.dense_format, "quantize", placement.arch)) {
    return host::quantize(registry, format, dense);
  }
  return host::quantize(registry, format, host::upload(registry, dense, placement.device).view())
      .to(registry, cpu);
}

host::OwnedWeights read_first_expert(const Registry& registry, const model::Entry& entry) {
  try {
    return model::read_packed(registry, entry, true).weights;
  } catch (const Error& error) {
    if (error.status() != QC_UNSUPPORTED_FORMAT) throw;
    throw Unusable(error.what());
  }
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

Measurement measure(const Catalog& catalog, const RunSettings& settings, const model::Entry& entry,
                    Progress& progress) {
  const Registry& registry = catalog.registry();
  if (!entry.packed() && !entry.is_float()) refuse_type(*entry.stored->type);
  Measurement result;
  result.format = entry.packed() ? entry.format : field(settings.dense_format, "name");
  result.rows = entry.weight_shape().rows;
  result.cols = entry.weight_shape().cols;
  require_memory(settings.tokens, result.rows, result.cols);

  host::OwnedWeights canonical;
  if (entry.packed()) {
    canonical = read_first_expert(registry, entry);
  } else {
    require_packable(catalog, settings.dense_format, result.rows, result.cols);
    progress.step("packing");
    model::DenseMatrices matrices(registry, entry);
    const Tensor& dense = matrices.expert(0);
    canonical = pack_dense(registry, settings, dense);
    model::SquaredError loss;
    loss.add(registry, host::format_info(registry, canonical.view().format), dense, canonical);
    result.quantization_error = loss.relative_rms();
  }
  result.weight_bytes = host::total_bytes(canonical);

  progress.step("decoding");
  const host::OwnedTensor decoded = host::dequantize(registry, canonical.view());
  const std::span<const float> values = floats_of(decoded.view());
  if (const std::string bad = find_non_finite(values, result.cols); !bad.empty()) {
    throw Failure("in " + result.format + " the weights decode to " + bad);
  }
  multiply_and_time(registry, settings, canonical, values, progress, result);
  return result;
}

}  // namespace qc::cli
