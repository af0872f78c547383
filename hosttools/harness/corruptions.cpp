#include "harness/corruptions.hpp"

#include "common/samples.hpp"
#include "harness/contents.hpp"

#include <cmath>

namespace qc::harness {
namespace {

using Kind = Corruption::Kind;

bool is_index(const Parameter& parameter, qc_dtype dtype) {
  const Fill fill = parameter.fill;
  return (dtype == QC_I32 || dtype == QC_I64) && (!parameter.limit.empty() || fill == Fill::permutation ||
                                                  fill == Fill::earlier || fill == Fill::later);
}

// Lists those of one operand.
class Spoiler {
 public:
  Spoiler(const Operands& operands, size_t index, host::Random& random, std::vector<Corruption>& into)
      : operand_(operands[index]),
        index_(index),
        count_(operand_.shape.elements()),
        random_(random),
        into_(into) {}

  void attribute(const TensorAttribute& declared) {
    const bool is_real = is_float(operand_.shape.dtype);
    if (is_real) add(Kind::nan, anywhere(), NAN);
    if (operand_.shape.dtype == QC_U32) return;  // Every seed is valid.
    if (declared.min) add(Kind::forbidden, anywhere(), *declared.min - 1);
    if (declared.max && (is_real || *declared.max < INT32_MAX))
      add(Kind::forbidden, anywhere(), *declared.max + 1);
  }

  void floats(const Parameter& declared) {
    const bool is_positive = declared.fill == Fill::positive || declared.fill == Fill::decay;
    const IfBad effect = declared.if_bad.value_or(is_positive ? IfBad::fault : IfBad::spreads);
    add(effect == IfBad::may_pass ? Kind::doubtful : Kind::nan, anywhere(), NAN);
    if (effect == IfBad::fault) add(Kind::forbidden, anywhere(), -1);
  }

  void indices(const Parameter& declared, const Numbers& names) {
    const Kind fault = declared.if_bad == IfBad::drops ? Kind::dropped : Kind::forbidden;
    const Kind bad = declared.if_bad == IfBad::may_pass ? Kind::doubtful : fault;
    const int64_t length = operand_.shape.rank > 0 ? operand_.shape.shape[operand_.shape.rank - 1] : 1;
    const auto limit = static_cast<double>(declared.limit.empty() ? length : evaluate(declared.limit, names));
    const bool are_offsets = declared.fill == Fill::offsets;
    const bool is_permutation = declared.fill == Fill::permutation;
    add(bad, anywhere(), are_offsets ? limit + 1 : limit);
    // The start of a table's row is the likeliest to be read. Cut to 32 bits, a wide index would be right.
    const int64_t start = anywhere() / length * length;
    add(bad, start, operand_.shape.dtype == QC_I64 ? 0x1p32 + std::max(at(start), 0.0) : INT32_MAX - 1);
    const Kind padding = declared.if_bad == IfBad::skips ? Kind::skip : Kind::doubtful;
    const Kind negative = are_offsets || is_permutation ? bad : padding;
    add(negative, anywhere(), -1);
    add(negative, anywhere() / length * length, INT32_MIN);
    if (count_ < 2) return;
    const int64_t pair = random_.below(count_ - 1);
    if (is_permutation) add(bad, pair, at(pair + 1));
    if (!are_offsets) return;
    add(bad, pair, at(pair + 1) + 1);
    add(Kind::doubtful, count_ - 1, std::floor((at(count_ - 2) + limit) / 2));  // leaves rows of padding
    add(Kind::doubtful, 0, std::ceil(at(1) / 2));
  }

 private:
  int64_t anywhere() { return random_.below(count_); }

  [[nodiscard]] double at(int64_t element) const {
    return static_cast<double>(integer_at(operand_.contents, operand_.shape.dtype, element));
  }

  void add(Kind kind, int64_t element, double value) {
    into_.push_back({kind, index_, static_cast<size_t>(element), value});
  }

  const Operand& operand_;
  size_t index_;
  int64_t count_;
  host::Random& random_;
  std::vector<Corruption>& into_;
};

template <class Declared>
const Declared& named(const std::vector<Declared>& all, const std::string& name) {
  return *std::find_if(all.begin(), all.end(), [&](const Declared& one) { return one.name == name; });
}

}  // namespace

Operands Corruption::applied_to(Operands operands) const {
  const host::Bytes bytes = element_bytes(value, operands[operand].shape.dtype);
  std::memcpy(&operands[operand].contents[element * bytes.size()], bytes.data(), bytes.size());
  return operands;
}

std::string Corruption::describe(const Operands& operands) const {
  return cat(operands[operand].name, "[", element, "] = ", value);
}

std::vector<Corruption> corruptions(const Declaration& declaration, const Case& call,
                                    const Operands& operands) {
  const std::string title = describe(call, {});
  uint64_t seed = 0;
  for (const char letter : title) seed = seed * 31 + static_cast<uint8_t>(letter);
  host::Random random(seed);  // so that each case spoils other places
  std::vector<Corruption> all;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Operand& operand = operands[i];
    if (operand.contents.empty()) continue;
    Spoiler spoiler(operands, i, random, all);
    if (operand.kind == Operand::Kind::attribute)
      spoiler.attribute(named(declaration.tensor_attributes, operand.name));
    if (operand.kind != Operand::Kind::tensor) continue;
    const Parameter& parameter = named(declaration.parameters, operand.name);
    if (is_float(operand.shape.dtype)) spoiler.floats(parameter);
    if (is_index(parameter, operand.shape.dtype)) spoiler.indices(parameter, all_numbers(call));
  }
  return all;
}

}  // namespace qc::harness
