#include "cli/matrix.hpp"

#include <cmath>
#include <set>

namespace qc::cli {

int64_t format_number(const Json& format, const char* key) { return format.at(key).get<int64_t>(); }

std::string block_misfit(const Json& format, int64_t rows, int64_t cols) {
  if (cols % format_number(format, "block_length") != 0) {
    return "K is " + std::to_string(cols) + ", not a multiple of " + field(format, "name") +
           "'s block length " + field(format, "block_length");
  }
  if (rows % format_number(format, "block_rows") != 0) {
    return "N is " + std::to_string(rows) + ", not a multiple of the " + field(format, "block_rows") +
           " rows that a block of " + field(format, "name") + " spans";
  }
  return "";
}

std::string explain_misfit(const Catalog& catalog, const Json& format, int64_t rows, int64_t cols) {
  const std::string misfit = block_misfit(format, rows, cols);
  if (misfit.empty()) return "";
  std::set<std::tuple<double, bool, std::string>> ranked;
  for (const Json& other : catalog.all(QC_FORMAT)) {
    const double more_bits =
        other.at("bits_per_weight").get<double>() - format.at("bits_per_weight").get<double>();
    if (block_misfit(other, rows, cols).empty())
      ranked.emplace(std::fabs(more_bits), field(other, "group") != field(format, "group"),
                     field(other, "name"));
  }
  Names nearest;
  for (const auto& each : ranked) {
    if (nearest.size() < 3) nearest.push_back(std::get<std::string>(each));
  }
  return misfit + (nearest.empty() ? "; no format fits" : "; " + join(nearest, " or ") + " would fit");
}

std::string find_non_finite(std::span<const float> values, int64_t cols, int64_t first) {
  const auto found =
      std::find_if(values.begin(), values.end(), [](float value) { return !std::isfinite(value); });
  if (found == values.end()) return "";
  const int64_t index = first + (found - values.begin());
  return std::string(std::isnan(*found) ? "NaN" : "infinity") + " at row " + std::to_string(index / cols) +
         ", column " + std::to_string(index % cols) + " (counting from 0)";
}

std::span<const float> floats_of(const Tensor& tensor) {
  return {static_cast<const float*>(tensor.data), static_cast<size_t>(tensor.elements())};
}

}  // namespace qc::cli
