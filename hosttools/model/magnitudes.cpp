#include "model/magnitudes.hpp"

#include <cmath>

#include "model/layer.hpp"
#include "model/matrices.hpp"

namespace qc::model {
namespace {

constexpr int kStepsPerOctave = 4;
constexpr int64_t kSampleWeights = 4096;
// Rounding alone stays well within this, and a scale that has run out of range is soon beyond it.
constexpr double kMostExtraNoise = 2;

template <class Bits>
bool any_of_bits(std::span<const uint8_t> bytes, Bits infinity) {
  constexpr auto kMagnitude = static_cast<Bits>(static_cast<Bits>(~Bits{0}) >> 1U);
  bool found = false;
  for (size_t offset = 0; offset < bytes.size(); offset += sizeof(Bits)) {
    Bits bits;
    std::memcpy(&bits, &bytes[offset], sizeof bits);
    found |= (bits & kMagnitude) > infinity;
  }
  return found;
}

bool holds_nan(std::span<const uint8_t> bytes, qc_dtype dtype) {
  switch (dtype) {
    case QC_E4M3:
      return any_of_bits<uint8_t>(bytes, 0x7E);
    case QC_E5M2:
      return any_of_bits<uint8_t>(bytes, 0x7C);
    case QC_F16:
      return any_of_bits<uint16_t>(bytes, 0x7C00);
    case QC_BF16:
      return any_of_bits<uint16_t>(bytes, 0x7F80);
    case QC_F32:
      return any_of_bits<uint32_t>(bytes, 0x7F800000);
    case QC_F64:
      return any_of_bits<uint64_t>(bytes, 0x7FF0000000000000);
    default:
      return false;
  }
}

}  // namespace

Magnitudes measure_magnitudes(const Registry& registry, const Model& model, const Entry& entry) {
  const host::WeightShape shape = entry.weight_shape();
  DenseMatrices matrices(registry, entry);
  double squares = 0;
  float peak = 0;
  for (int64_t expert = 0; expert < shape.experts; ++expert) {
    const Tensor& dense = matrices.expert(expert);
    for (int64_t row = 0; row < shape.rows; ++row) {
      const std::vector<float> values = row_values(dense, row);
      for (const float value : values) {
        peak = std::max(peak, std::abs(value));
        squares += double{value} * value;
      }
      if (std::isfinite(squares)) continue;
      const auto bad = std::ranges::find_if_not(values, [](float value) { return std::isfinite(value); });
      throw Error(QC_INVALID_ARGUMENT, std::string("it has ") + (std::isnan(*bad) ? "NaN" : "infinity") +
                                           " at row " + std::to_string(expert * shape.rows + row) +
                                           ", column " + std::to_string(bad - values.begin()));
    }
    model.release_pages(entry, shape.rows * shape.cols);
  }
  return {peak, std::sqrt(squares / static_cast<double>(entry.elements()))};
}

void refuse_nan(const Registry& registry, const Model& model, const Entry& entry) {
  if (entry.elements() == 0) return;
  if (entry.packed()) return static_cast<void>(measure_magnitudes(registry, model, entry));
  if (entry.dtype() == 0) return;
  model.read_in_parts(entry, [&](std::span<const uint8_t> part) {
    if (holds_nan(part, entry.dtype())) throw Error(QC_INVALID_ARGUMENT, "it holds NaN");
  });
}

// The error over what is left of the signal, which still grows where the error itself is near 1.
double ScaleRange::noise(const host::FormatInfo& format, int step, bool with_tensor_scale, bool flat) {
  const auto [known, fresh] = noises_.try_emplace({format.name, step, with_tensor_scale, flat}, INFINITY);
  if (!fresh) return known->second;
  const int64_t cols = ceil_div(256, format.block_length) * format.block_length;
  const int64_t rows = ceil_div(ceil_div(kSampleWeights, cols), format.block_rows) * format.block_rows;
  std::vector<float> values = host::normal_values(rows * cols, 1);
  const double size = std::exp2(static_cast<double>(step) / kStepsPerOctave);
  for (float& value : values) {
    const double sized = size * (flat ? std::erf(value / std::sqrt(2.0)) : value);
    value = static_cast<float>(std::clamp<double>(sized, -3e38, 3e38));
  }
  const Tensor dense(values.data(), QC_F32, {rows, cols});
  const auto planes = new_planes(registry_, format, {rows, cols}, with_tensor_scale);
  SquaredError error;
  error.add(registry_, format, dense, encode_matrix(registry_, format.name, planes, dense, {}, false, cpu));
  if (const double relative = error.relative_rms(); relative < 1) known->second = relative / (1 - relative);
  return known->second;
}

bool ScaleRange::holds(const host::FormatInfo& format, Magnitudes magnitudes, bool with_tensor_scale) {
  const auto reaches = [&](double steps, bool flat) {
    const auto step = static_cast<int>(steps);
    const int near_one = step & (kStepsPerOctave - 1);
    return noise(format, step, with_tensor_scale, flat) <=
           kMostExtraNoise * noise(format, near_one, with_tensor_scale, flat);
  };
  // Most of the weights are of the size of their RMS, and a flat sample ends at the peak.
  return magnitudes.peak == 0 ||
         (reaches(std::floor(kStepsPerOctave * std::log2(magnitudes.rms)), false) &&
          (magnitudes.peak <= 1 || reaches(std::ceil(kStepsPerOctave * std::log2(magnitudes.peak)), true)));
}

}  // namespace qc::model
