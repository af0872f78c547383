#include "harness/compare.hpp"

#include "common/reference.hpp"
#include "harness/guarded.hpp"

#include <cmath>

namespace qc::harness {
namespace {

struct ElementTolerance {
  double relative;
  double absolute;
};

// The contract's. Both sides are rounded, and two right bf16 roundings can differ by a whole step.
ElementTolerance element_tolerance(qc_dtype dtype) {
  if (dtype == QC_F16) return {1e-3, 1e-3};
  return dtype == QC_BF16 ? ElementTolerance{0x1p-7, 2e-3} : ElementTolerance{1e-5, 1e-6};
}

std::string element_text(const host::Bytes& bytes, qc_dtype dtype, size_t index) {
  const size_t width = qc_dtype_bytes(dtype);
  uint64_t bits = 0;
  std::memcpy(&bits, &bytes[index * width], width);
  std::string shown = "(" + hexadecimal(bits) + ")";
  if (!is_float(dtype)) return shown;
  return cat(host::decode(std::span(bytes).subspan(index * width, width), dtype)[0], " ", shown);
}

std::optional<std::string> compare_elements(const Operand& operand, const host::Bytes& actual,
                                            const host::Bytes& expected) {
  const ElementTolerance tolerance = element_tolerance(operand.shape.dtype);
  const std::vector<float> got = host::decode(actual, operand.shape.dtype);
  const std::vector<float> wanted = host::decode(expected, operand.shape.dtype);
  for (size_t i = 0; i < got.size(); ++i) {
    const double allowed = tolerance.absolute + tolerance.relative * std::fabs(wanted[i]);
    const bool close = std::isfinite(wanted[i]) && std::fabs(double{got[i]} - wanted[i]) <= allowed;
    if (!close && got[i] != wanted[i]) return difference(operand, actual, expected, i);
  }
  return std::nullopt;
}

// Near the end of a dtype's range rounding is absolute, so a row is measured against at least this.
double least_row_size(qc_dtype dtype) { return dtype == QC_F16 ? 0x1p-14 : 0x1p-112; }

void excuse_underflow(const std::vector<float>& got, std::vector<double>& wanted, size_t cols, double limit) {
  for (size_t first = 0; first < got.size(); first += cols) {
    double squares = 0;
    for (size_t i = first; i < first + cols; ++i) squares += (got[i] - wanted[i]) * (got[i] - wanted[i]);
    if (!(squares <= limit * limit * static_cast<double>(cols))) continue;
    for (size_t i = first; i < first + cols; ++i) wanted[i] = got[i];
  }
}

std::optional<std::string> compare_rows(const Operand& operand, const host::Bytes& actual,
                                        const host::Bytes& expected, RowLimits limits) {
  const Tensor& shape = operand.shape;
  std::vector<float> got = host::decode(actual, shape.dtype);
  std::vector<double> wanted = widen(expected, shape.dtype);
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isinf(wanted[i]) && got[i] == wanted[i]) wanted[i] = got[i] = 0;
  }
  const int64_t cols = shape.rank > 0 ? shape.shape[shape.rank - 1] : 1;
  excuse_underflow(got, wanted, static_cast<size_t>(cols), limits.tolerance * least_row_size(shape.dtype));
  const host::RowError error = host::row_error(got, wanted, cols, limits.typical);
  if (error.relative <= limits.tolerance) return std::nullopt;

  const auto distance = [&](size_t i) {
    return std::isnan(got[i]) ? INFINITY : std::fabs(got[i] - wanted[i]);
  };
  const auto first = static_cast<size_t>(error.row * cols);
  const size_t end =
      std::min(got.size(), first + static_cast<size_t>(std::max(cols, host::short_row_columns)));
  size_t worst = first;
  for (size_t i = first; i < end; ++i) {
    if (distance(i) > distance(worst)) worst = i;
  }
  return cat("row ", error.row, " has a relative error of ", scientific(error.relative), ", over ",
             limits.tolerance, ": ", difference(operand, actual, expected, worst));
}

// A sum in another order moves a few values across the edge between two codes.
std::optional<std::string> compare_codes(const Operand& operand, const host::Bytes& actual,
                                         const host::Bytes& expected) {
  const size_t allowed = 2 + actual.size() / 1000;
  size_t different = 0;
  for (size_t i = 0; i < actual.size(); ++i) different += actual[i] != expected[i] ? 1 : 0;
  return different <= allowed ? std::nullopt : compare_bits(operand, actual, expected);
}

}  // namespace

std::string difference(const Operand& operand, const host::Bytes& actual, const host::Bytes& expected,
                       size_t index) {
  const Tensor& shape = operand.shape;
  std::string place;
  auto rest = static_cast<int64_t>(index);
  for (int axis = shape.rank - 1; axis >= 0; --axis) {
    place.insert(0, (axis > 0 ? "," : "") + std::to_string(rest % shape.shape[axis]));
    rest /= shape.shape[axis];
  }
  const size_t width = qc_dtype_bytes(shape.dtype);
  const auto element = std::span(actual).subspan(index * width, width);
  const bool poisoned = std::all_of(element.begin(), element.end(), [](uint8_t b) { return b == nan_byte; });
  return operand.name + '[' + place + "] is " + element_text(actual, shape.dtype, index) + ", not " +
         element_text(expected, shape.dtype, index) + (poisoned ? "; it looks unwritten" : "");
}

std::vector<double> widen(const host::Bytes& bytes, qc_dtype dtype) {
  const std::vector<float> values = host::decode(bytes, dtype);
  return {values.begin(), values.end()};
}

std::optional<std::string> compare_bits(const Operand& operand, const host::Bytes& actual,
                                        const host::Bytes& expected) {
  if (actual == expected) return std::nullopt;
  const auto offset = std::mismatch(actual.begin(), actual.end(), expected.begin()).first - actual.begin();
  return difference(operand, actual, expected,
                    static_cast<size_t>(offset) / qc_dtype_bytes(operand.shape.dtype));
}

std::optional<std::string> compare_output(const Operand& operand, const host::Bytes& actual,
                                          const host::Bytes& expected, RowLimits limits) {
  if (operand.compare == Compare::bits) return compare_bits(operand, actual, expected);
  if (operand.compare == Compare::codes) return compare_codes(operand, actual, expected);
  if (operand.compare == Compare::elements) return compare_elements(operand, actual, expected);
  return compare_rows(operand, actual, expected, limits);
}

}  // namespace qc::harness
