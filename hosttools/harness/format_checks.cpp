#include "harness/format_checks.hpp"

#include "common/samples.hpp"

#include <cmath>
#include <numeric>
#include "support/text.hpp"

namespace qc::harness {
namespace {

using host::FormatInfo;

constexpr float sigma = 0.02F;

[[noreturn]] void fail(const auto&... pieces) { throw std::runtime_error(cat(pieces...)); }

std::vector<float> decoded(const Registry& registry, const host::OwnedWeights& weights) {
  return host::dequantize(registry, weights.view()).read();
}

bool check_example(const Registry& registry, const FormatInfo& format) {
  if (format.example_block.empty()) return false;
  const host::WeightShape one_block{format.block_rows, format.block_length};
  const host::OwnedWeights block =
      host::load_weights(registry, format.name, one_block, format.example_block, cpu);
  const std::vector<float> weights = decoded(registry, block);
  for (size_t i = 0; i < format.example_weights.size(); ++i) {
    const double stated = format.example_weights[i];
    if (std::fabs(weights[i] - stated) <= 1e-4 * std::fabs(stated)) continue;
    fail("the decoder is wrong, or the manifest's example is: weight ", i, " decodes to ", weights[i],
         ", and the example says ", stated);
  }
  return true;
}

// The same block, among different neighbours.
bool check_reach(const Registry& registry, const FormatInfo& format) {
  const host::WeightShape shape{3 * format.block_rows, 3 * format.block_length};
  const host::OwnedWeights weights =
      host::tile_weights(registry, host::seed_weights(registry, format.name, 1, sigma), shape, cpu);
  const std::vector<float> before = decoded(registry, weights);
  host::Bytes bytes = host::read_bytes(weights.buffer());
  for (int64_t i = 0; i < std::ssize(bytes); ++i) bytes[i] ^= i / format.block_bytes == 4 ? 0 : 0x3B;
  host::write_bytes(weights.buffer(), bytes);
  const std::vector<float> after = decoded(registry, weights);
  for (int64_t i = 0; i < format.block_rows * format.block_length; ++i) {
    const int64_t at = (format.block_rows + i / format.block_length) * shape.cols + format.block_length +
                       i % format.block_length;
    if (after[at] == before[at]) continue;
    fail("the decoder overruns its block of ", format.block_bytes, " bytes: weight ", i, " went from ",
         before[at], " to ", after[at], " when only other blocks changed");
  }
  return true;
}

// Rounding and pruning leave errors that have nothing to do with what remains, or with each other. A wrong
// scale, zero or order does not, however coarse the format is.
struct Likeness {
  static constexpr size_t neighbours = 16;
  double slope;
  double correlation;
  double shared_error;

  Likeness(const std::vector<float>& given, const std::vector<float>& back) {
    const auto dot = [](const std::vector<float>& a, const std::vector<float>& b) {
      return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
    };
    std::vector<float> errors(given.size());
    std::vector<float> totals(given.size() / neighbours);
    for (size_t i = 0; i < given.size(); ++i) totals[i / neighbours] += errors[i] = back[i] - given[i];
    slope = dot(given, back) / dot(back, back);
    correlation = dot(given, back) / std::sqrt(dot(given, given) * dot(back, back));
    shared_error = dot(totals, totals) / neighbours / (dot(errors, errors) + 1e-30);
  }

  [[nodiscard]] bool is_sound() const {
    return correlation > 0.6 && std::fabs(slope - 1) <= 0.03 + 1.5 * (1 - correlation * correlation) &&
           shared_error < 0.3;
  }
};

bool check_round_trip(const Registry& registry, const FormatInfo& format) {
  if (!format.has("quantize")) return false;
  const host::WeightShape shape{16 * format.block_rows, 8 * format.block_length};
  const std::vector<float> values = host::normal_values(shape.rows * shape.cols, 1, sigma);
  const Likeness likeness(values, decoded(registry, host::quantize(registry, format.name, values, shape)));
  if (likeness.is_sound()) return true;
  fail("the decoder does not undo the encoder: normal weights come back ", 1 / likeness.slope,
       " times as large, with a correlation of ", likeness.correlation, " and ", 100 * likeness.shared_error,
       "% of the error shared among neighbours");
}

bool check_degenerate_blocks(const Registry& registry, const FormatInfo& format) {
  if (!format.has("quantize")) return false;
  const host::WeightShape shape{format.block_rows, 2 * format.block_length};
  for (const float constant : {0.0F, -0.37F, 1e-12F, 1e-43F}) {
    const std::vector<float> values(shape.rows * shape.cols, constant);
    for (const float weight : decoded(registry, host::quantize(registry, format.name, values, shape))) {
      if (!std::isfinite(weight) || (constant == 0 && weight != 0))
        fail("weights that are all ", constant, " encode to a block that decodes to ", weight);
    }
  }
  return true;
}

bool check_preparing(const Registry& registry, const FormatInfo& format) {
  if (!format.has("prepare") || !format.has("unprepare")) return false;
  const host::OwnedWeights weights(registry, format.name, {35 * format.block_rows, 9 * format.block_length},
                                   cpu);
  const host::Bytes bytes = host::random_bytes(weights.buffer().bytes(), 1);
  host::write_bytes(weights.buffer(), bytes);
  const host::Bytes back =
      host::read_bytes(host::unprepare(registry, host::prepare(registry, weights)).buffer());
  const int64_t same = std::mismatch(bytes.begin(), bytes.end(), back.begin()).first - bytes.begin();
  if (same == std::ssize(bytes)) return true;
  fail("prepare and unprepare lose byte ", same % format.block_bytes, " of a block");
}

bool check_products(const Registry& registry, const FormatInfo& format) {
  if (!format.has("qgemm")) return false;
  const host::PackedSample w = host::sample_packed_weights(
      registry, format.name, {35 * format.block_rows, 9 * format.block_length}, cpu);
  const host::DenseSample x = host::sample_activations(registry, 3, w.pattern.cols, QC_F32, cpu);
  const host::OwnedTensor y(registry, QC_F32, {3, w.canonical.shape().rows}, cpu);
  registry.call("qgemm", {{"w", w.canonical.view()}, {"x", x.tensor.view()}, {"y", y.view()}});
  const double error = host::product_error(y, x.pattern, w.pattern).relative;
  if (error <= host::row_tolerance(QC_F32)) return true;
  fail("qgemm disagrees with dequantize: against fp64 on the decoded weights its relative error is ", error);
}

}  // namespace

std::span<const FormatCheck> format_checks() {
  static constexpr FormatCheck checks[] = {{"the example block", check_example},
                                           {"reads within a block", check_reach},
                                           {"encoding and decoding", check_round_trip},
                                           {"zero, constant and tiny blocks", check_degenerate_blocks},
                                           {"lossless preparing", check_preparing},
                                           {"products against fp64", check_products}};
  return checks;
}

}  // namespace qc::harness
