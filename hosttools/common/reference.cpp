#include "common/reference.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <stdexcept>
#include <string>

namespace qc::host {
namespace {

double dot(const float* a, const float* b, size_t count) {
  constexpr size_t lanes = 8;  // Independent sums, which the compiler may vectorise.
  std::array<double, lanes> sums{};
  size_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    for (size_t lane = 0; lane < lanes; ++lane) sums[lane] += double{a[i + lane]} * b[i + lane];
  }
  double total = 0;
  for (; i < count; ++i) total += double{a[i]} * b[i];
  for (const double sum : sums) total += sum;
  return total;
}

}  // namespace

std::vector<double> reference_product(std::span<const float> x, std::span<const float> w, int64_t k) {
  const auto depth = static_cast<size_t>(k);
  if (k <= 0 || x.size() % depth != 0 || w.size() % depth != 0) {
    throw std::invalid_argument("x and w are not made of rows of " + std::to_string(k) + " values");
  }
  const size_t tokens = x.size() / depth;
  const size_t rows = w.size() / depth;
  std::vector<double> y(tokens * rows);
  for (size_t n = 0; n < rows; ++n) {
    for (size_t m = 0; m < tokens; ++m) y[m * rows + n] = dot(&x[m * depth], &w[n * depth], depth);
  }
  return y;
}

double gelu_tanh(double x) {
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

double root_mean_square(std::span<const double> values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return values.empty() ? 0 : std::sqrt(sum / static_cast<double>(values.size()));
}

RowError row_error(std::span<const float> actual, std::span<const double> expected, int64_t cols,
                   double typical) {
  if (actual.size() != expected.size()) {
    throw std::invalid_argument("cannot compare " + std::to_string(actual.size()) + " values with " +
                                std::to_string(expected.size()));
  }
  RowError worst;
  if (expected.empty()) return worst;
  if (cols >= short_row_columns) {
    typical = 0;
  } else if (typical == 0) {
    typical = root_mean_square(expected);
  }
  const int64_t pooled_rows = (short_row_columns + cols - 1) / cols;
  for (int64_t row = 0; row * cols < std::ssize(expected); row += pooled_rows) {
    const int64_t end = std::min((row + pooled_rows) * cols, std::ssize(expected));
    const double least_power = typical * typical * static_cast<double>(end - row * cols);
    double error = 0;
    double power = 0;
    for (int64_t i = row * cols; i < end; ++i) {
      const double difference = actual[i] - expected[i];
      error += difference * difference;
      power += expected[i] * expected[i];
      worst.max_absolute = std::max(worst.max_absolute, std::fabs(difference));
    }
    double relative = error == 0 ? 0 : std::sqrt(error / std::max(power, least_power));
    if (std::isnan(relative)) relative = std::numeric_limits<double>::infinity();
    if (relative > worst.relative) {
      worst.relative = relative;
      worst.row = row;
    }
  }
  return worst;
}

double row_tolerance(qc_dtype dtype) {
  if (dtype == QC_F16) return 2e-3;
  return dtype == QC_BF16 ? 1e-2 : 1e-5;
}

double product_tolerance(qc_dtype dtype, const qc_weights& weights) {
  const bool on_tensor_cores = weights.device.type == QC_CUDA && weights.layout != QC_CANONICAL;
  return row_tolerance(dtype == QC_F32 && on_tensor_cores ? QC_F16 : dtype);
}

}  // namespace qc::host
