#include "harness/marks.hpp"

#include "harness/compare.hpp"
#include "harness/contents.hpp"

#include <cmath>

namespace qc::harness {
namespace {

// NaN, or an invalid integer. A byte may be an fp8 NaN, an int8 of -128, or part of a block of ones.
std::vector<bool> marks_in(const host::Bytes& bytes, qc_dtype dtype) {
  std::vector<bool> marks;
  if (is_float(dtype)) {
    for (const float value : host::decode(bytes, dtype)) marks.push_back(std::isnan(value));
    return marks;
  }
  const size_t width = qc_dtype_bytes(dtype);
  const int64_t largest = INT64_MAX >> (64 - 8 * width);
  for (size_t i = 0; i < bytes.size() / width; ++i) {
    const int64_t value = integer_at(bytes, dtype, i);
    const bool is_e5m2_nan = dtype == QC_E5M2 && (value & 0x7F) > 0x7C;
    marks.push_back(is_e5m2_nan || value == -1 || value == largest || (width == 1 && value == -largest - 1));
  }
  return marks;
}

bool same_at(const host::Bytes& one, const host::Bytes& other, size_t element, size_t width) {
  return !other.empty() && std::memcmp(&one[element * width], &other[element * width], width) == 0;
}

}  // namespace

std::optional<std::string> broken_rule(const Operands& operands, const Results& clean, const Spoilt& spoilt) {
  const Corruption::Kind kind = spoilt.corruption.kind;
  if (spoilt.faults == 0 && (kind == Corruption::Kind::doubtful || kind == Corruption::Kind::skip))
    return std::nullopt;
  const bool is_dropped = kind == Corruption::Kind::dropped;
  if (spoilt.faults == 0 && (is_dropped || kind == Corruption::Kind::forbidden) && spoilt.results != clean)
    return "the outputs change, and no fault is reported";
  if (is_dropped) return std::nullopt;
  const Operands given = spoilt.corruption.applied_to(operands);
  std::optional<std::string> wrong_number, other_integer;
  bool has_mark = false;
  bool has_marked_code = false;
  for (size_t i = 0; i < operands.size(); ++i) {
    const host::Bytes& result = spoilt.results[i];
    if (operands[i].access == Access::in || result == clean[i]) continue;
    const qc_dtype dtype = operands[i].shape.dtype;
    const size_t width = qc_dtype_bytes(dtype);
    const std::vector<bool> marks = marks_in(result, dtype);
    for (size_t at = 0; at < marks.size(); ++at) {
      if (same_at(result, clean[i], at, width)) continue;
      has_mark = has_mark || marks[at];
      has_marked_code = has_marked_code || (marks[at] && width == 1);
      if (marks[at] || same_at(result, given[i].contents, at, width)) continue;
      // A score of -inf belongs to an invalid index.
      const bool is_number = is_float(dtype) && host::decode(std::span(result).subspan(at * width, width),
                                                             dtype)[0] != -INFINITY;
      std::optional<std::string>& change = is_number ? wrong_number : other_integer;
      if (!change) change = difference(operands[i], result, clean[i], at);
    }
  }
  // fp8 has a code for NaN, and the scale then comes from the other values.
  if (wrong_number && !(has_marked_code && spoilt.faults == 0)) return *wrong_number + " or NaN";
  // Integers may move, as in a list from which an entry is missing, so long as a mark says so.
  if (other_integer && !has_mark) return *other_integer + ", and nothing is marked";
  return std::nullopt;
}

std::optional<std::string> remove_marks(const Operand& operand, const host::Bytes& clean, bool may_spread,
                                        host::Bytes& actual, host::Bytes& expected) {
  const qc_dtype dtype = operand.shape.dtype;
  const size_t width = qc_dtype_bytes(dtype);
  const std::vector<bool> wanted = marks_in(expected, dtype);
  const std::vector<bool> found = marks_in(actual, dtype);
  for (size_t at = 0; at < wanted.size(); ++at) {
    const bool is_new_mark = wanted[at] && !same_at(expected, clean, at, width);
    if (is_new_mark && !found[at]) return difference(operand, actual, expected, at);
    // Integers that are wider than a code have one right mark.
    if (!is_float(dtype) && width > 1) continue;
    if (is_new_mark) std::memcpy(&expected[at * width], &clean[at * width], width);
    if (is_new_mark || (may_spread && found[at] && is_float(dtype)))
      std::memcpy(&actual[at * width], &expected[at * width], width);
  }
  return std::nullopt;
}

}  // namespace qc::harness
