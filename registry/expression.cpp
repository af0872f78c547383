#include "registry/expression.hpp"

#include "registry/dtype.hpp"

namespace qc::registry {
namespace {

constexpr Outcome kUnknown{Outcome::State::unknown};
constexpr Outcome kUndefined{Outcome::State::undefined};

Outcome number(int64_t value) { return {Outcome::State::known, value}; }
Outcome truth(bool value) { return number(value ? 1 : 0); }

}  // namespace

Outcome Expression::apply(Op op, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (op) {
    case Op::add:
      return __builtin_add_overflow(a, b, &result) ? kUndefined : number(result);
    case Op::subtract:
      return __builtin_sub_overflow(a, b, &result) ? kUndefined : number(result);
    case Op::multiply:
      return __builtin_mul_overflow(a, b, &result) ? kUndefined : number(result);
    case Op::divide:
    case Op::remainder:
    case Op::ceil_div: {
      if (b == 0 || (b == -1 && a == std::numeric_limits<int64_t>::min())) return kUndefined;
      const int64_t rest = a % b;
      const bool truncated_up = rest != 0 && (rest < 0) != (b < 0);
      if (op == Op::remainder) return number(truncated_up ? rest + b : rest);
      const int64_t floor = a / b - (truncated_up ? 1 : 0);
      return number(op == Op::ceil_div && rest != 0 ? floor + 1 : floor);
    }
    case Op::min:
      return number(std::min(a, b));
    case Op::max:
      return number(std::max(a, b));
    case Op::less:
      return truth(a < b);
    case Op::less_equal:
      return truth(a <= b);
    case Op::greater:
      return truth(a > b);
    case Op::greater_equal:
      return truth(a >= b);
    case Op::equal:
      return truth(a == b);
    case Op::not_equal:
      return truth(a != b);
    default:  // && and ||, when neither side has decided them
      return truth(op == Op::both);
  }
}

Outcome Expression::evaluate(const Term& term, const Bindings& bindings) const {
  if (term.op == Op::literal) return number(term.number);
  if (term.op == Op::value) {
    return holds(bindings.known, term.slot()) ? number(bindings.values[term.slot()]) : kUnknown;
  }
  if (term.op == Op::has) {
    if (holds(bindings.present, term.slot())) return truth(true);
    return holds(bindings.absent, term.slot()) ? truth(false) : kUnknown;
  }
  const Outcome a = evaluate(terms_[term.left], bindings);
  const Outcome b = evaluate(terms_[term.right], bindings);
  if (term.op == Op::either && (a.is_true() || b.is_true())) return truth(true);
  if (term.op == Op::both && ((a.known() && a.value == 0) || (b.known() && b.value == 0)))
    return truth(false);
  if (a.unknown() || b.unknown()) return kUnknown;
  return a.known() && b.known() ? apply(term.op, a.value, b.value) : kUndefined;
}

Fit Expression::solve(int64_t extent, Bindings& bindings) const {
  const Outcome direct = evaluate(bindings);
  if (!direct.unknown()) return direct.known() && direct.value == extent ? Fit::yes : Fit::no;

  const Mask missing = values_used_ & ~bindings.known;
  if (!std::has_single_bit(missing) || (missing & terms_.back().linear) == 0) return Fit::undecided;
  const auto slot = static_cast<size_t>(std::countr_zero(missing));
  bindings.set(slot, 0);
  const Outcome at_zero = evaluate(bindings);
  bindings.set(slot, 1);
  const Outcome at_one = evaluate(bindings);
  bindings.known &= ~missing;
  if (at_zero.unknown()) return Fit::undecided;

  int64_t slope = 0;
  int64_t rise = 0;
  if (!at_zero.known() || !at_one.known() || __builtin_sub_overflow(at_one.value, at_zero.value, &slope) ||
      __builtin_sub_overflow(extent, at_zero.value, &rise)) {
    return Fit::no;
  }
  if (slope == 0) return rise == 0 ? Fit::yes : Fit::no;
  const Outcome solution = apply(Op::divide, rise, slope);
  if (!solution.known() || solution.value < 0 || rise % slope != 0) return Fit::no;
  bindings.set(slot, solution.value);
  return Fit::yes;
}

Shape parse_shape(const Node& node, const Scope& scope, size_t max_rank) {
  if (node.kind != Node::Kind::list) node.reject("a shape is a list, such as [M, K]");
  Shape shape;
  for (auto item = node.children.begin(); item != node.children.end(); ++item) {
    const Place place = item->place;
    std::string text = item->text();
    if (shape.size() == max_rank) item->reject("this shape may have at most ", max_rank, " axes");
    // YAML cuts [min(a, b)] at the comma.
    auto unclosed = std::ranges::count(text, '(') - std::ranges::count(text, ')');
    while (unclosed > 0 && item + 1 != node.children.end()) {
      const std::string& more = (++item)->text();
      unclosed += std::ranges::count(more, '(') - std::ranges::count(more, ')');
      text += ", " + more;
    }
    shape.emplace_back(std::move(text), place, scope);
  }
  return shape;
}

Names texts_of(const Shape& shape) {
  Names texts;
  for (const Expression& axis : shape) texts.push_back(axis.text());
  return texts;
}

Mask values_used(const Shape& shape) {
  Mask used = 0;
  for (const Expression& axis : shape) used |= axis.values_used();
  return used;
}

std::string show_values(const Scope& scope, Mask slots, const Bindings& bindings) {
  Names parts;
  for_each_slot(slots & bindings.known, [&](size_t slot) {
    const Symbol& symbol = scope[slot];
    const int64_t value = bindings.values[slot];
    std::string shown = cat(value);
    if (symbol.kind == Symbol::Kind::dtype) shown = dtype_info(value).name;
    if (symbol.kind == Symbol::Kind::word) {
      shown = value < 0 ? "a weight format" : symbol.words[static_cast<size_t>(value)];
    }
    parts.push_back(cat(symbol.name, " = ", shown));
  });
  return join(parts);
}

}  // namespace qc::registry
