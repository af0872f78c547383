#include "registry/dtype.hpp"
#include "registry/expression.hpp"

#include <charconv>

namespace qc::registry {

// Precedence climbing, with C's precedence. Each step returns the position of the term it made.
class ExpressionParser {
 public:
  ExpressionParser(Expression& expression, Place place, const Scope& scope)
      : out_(expression), place_(place), scope_(scope), rest_(expression.text_) {}

  void parse() {
    binary(0);
    skip_spaces();
    if (!rest_.empty()) reject("unexpected ", quote(rest_));
  }

 private:
  using Op = Expression::Op;
  using Term = Expression::Term;

  struct Operator {
    std::string_view spelling;
    Op op;
    int precedence;
  };

  // These bound the recursion of both parsing and evaluating.
  static constexpr size_t kMaxTerms = 200;
  static constexpr int kMaxDepth = 32;

  static constexpr std::array<Operator, 13> kOperators{{{"||", Op::either, 1},
                                                        {"&&", Op::both, 2},
                                                        {"==", Op::equal, 3},
                                                        {"!=", Op::not_equal, 3},
                                                        {"<=", Op::less_equal, 4},
                                                        {">=", Op::greater_equal, 4},
                                                        {"<", Op::less, 4},
                                                        {">", Op::greater, 4},
                                                        {"+", Op::add, 5},
                                                        {"-", Op::subtract, 5},
                                                        {"*", Op::multiply, 6},
                                                        {"/", Op::divide, 6},
                                                        {"%", Op::remainder, 6}}};

  [[noreturn]] void reject(const auto&... pieces) const {
    throw ManifestError(place_, cat("in ", quote(out_.text_), ": ", pieces...));
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size())); }

  bool take(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) reject("expected ", quote(token), " at ", here());
  }

  [[nodiscard]] std::string here() const { return rest_.empty() ? "the end" : quote(rest_); }

  std::string_view take_word() {
    skip_spaces();
    const auto in_word = [](char c) {
      return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
             c == '.';
    };
    const std::string_view word(rest_.begin(), std::ranges::find_if_not(rest_, in_word));
    if (word.empty()) reject("expected a name or a number at ", here());
    rest_.remove_prefix(word.size());
    return word;
  }

  [[nodiscard]] size_t slot_of(std::string_view name) const {
    const auto found = std::ranges::find(scope_, name, &Symbol::name);
    if (found != scope_.end()) return static_cast<size_t>(found - scope_.begin());
    Names names;
    for (const Symbol& symbol : scope_) names.push_back(symbol.name);
    reject("unknown name ", quote(name), suggest_or_list(name, names));
  }

  uint16_t emit(const Term& term) {
    if (out_.terms_.size() == kMaxTerms) reject("it has more than ", kMaxTerms, " terms");
    out_.terms_.push_back(term);
    return static_cast<uint16_t>(out_.terms_.size() - 1);
  }

  uint16_t literal(int64_t number) { return emit({.op = Op::literal, .number = number}); }

  uint16_t value(size_t slot) {
    out_.values_used_ |= bit(slot);
    const Mask linear = scope_[slot].kind == Symbol::Kind::dimension ? bit(slot) : 0;
    return emit({.op = Op::value, .number = static_cast<int64_t>(slot), .used = bit(slot), .linear = linear});
  }

  uint16_t combine(Op op, uint16_t left, uint16_t right) {
    const Term& a = out_.terms_[left];
    const Term& b = out_.terms_[right];
    Mask linear = 0;
    if (op == Op::add || op == Op::subtract || op == Op::multiply) {
      linear = (a.linear & ~b.used) | (b.linear & ~a.used) | (op == Op::multiply ? 0 : a.linear & b.linear);
    }
    return emit({.op = op, .left = left, .right = right, .used = a.used | b.used, .linear = linear});
  }

  uint16_t binary(int above) {
    uint16_t left = unary();
    while (true) {
      skip_spaces();
      const auto* next = std::ranges::find_if(
          kOperators, [&](const Operator& candidate) { return rest_.starts_with(candidate.spelling); });
      if (next == kOperators.end() || next->precedence <= above) return left;
      take(next->spelling);
      left = combine(next->op, left, binary(next->precedence));
    }
  }

  uint16_t unary() {
    if (++depth_ > kMaxDepth) reject("it is nested more than ", kMaxDepth, " deep");
    const bool negated = take("!");
    uint16_t term = 0;
    if (negated || take("-")) {
      const uint16_t zero = literal(0);
      term = combine(negated ? Op::equal : Op::subtract, zero, unary());
    } else if (take("(")) {
      term = binary(0);
      expect(")");
    } else {
      term = primary();
    }
    --depth_;
    return term;
  }

  uint16_t primary() {
    const std::string_view word = take_word();
    if (word[0] >= '0' && word[0] <= '9') {
      int64_t number = 0;
      const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
      if (error != std::errc() || end != word.data() + word.size()) {
        reject(quote(word), " is not a decimal integer of at most 64 bits");
      }
      return literal(number);
    }
    if (take("(")) return call(word);
    const size_t slot = slot_of(word);
    const Symbol::Kind kind = scope_[slot].kind;
    if (kind == Symbol::Kind::opaque)
      reject(word, " is not an integer; only has(", word, ") can ask about it");
    return kind == Symbol::Kind::word || kind == Symbol::Kind::dtype ? word_comparison(slot) : value(slot);
  }

  uint16_t call(std::string_view function) {
    if (function == "has") {
      const size_t slot = slot_of(take_word());
      if (scope_[slot].kind == Symbol::Kind::dimension) reject("has() takes an argument, not a dimension");
      expect(")");
      out_.presence_used_ |= bit(slot);
      return emit({.op = Op::has, .number = static_cast<int64_t>(slot)});
    }
    if (function != "ceil_div" && function != "min" && function != "max") {
      reject("unknown function ", quote(function),
             suggest_or_list(function, {"ceil_div", "min", "max", "has"}));
    }
    const uint16_t first = binary(0);
    expect(",");
    const uint16_t second = binary(0);
    expect(")");
    if (function == "ceil_div") return combine(Op::ceil_div, first, second);
    return combine(function == "min" ? Op::min : Op::max, first, second);
  }

  uint16_t word_comparison(size_t slot) {
    const Symbol& symbol = scope_[slot];
    const bool is_dtype = symbol.kind == Symbol::Kind::dtype;
    const bool equal = take("==");
    if (!equal && !take("!="))
      reject(symbol.name, " can only be compared, as in ", symbol.name, " == 'word'");
    const Op op = equal ? Op::equal : Op::not_equal;
    const uint16_t left = value(slot);

    const std::string_view mark = take("'") ? "'" : take("\"") ? "\"" : "";
    if (mark.empty()) {
      const std::string_view other = take_word();
      if (!is_dtype || dtype_named(other) != 0) reject("put the word in quotes: '", other, "'");
      if (scope_[slot_of(other)].kind != Symbol::Kind::dtype) reject(other, " is not a dtype");
      return combine(op, left, value(slot_of(other)));
    }
    const std::string_view word = rest_.substr(0, rest_.find(mark));
    rest_.remove_prefix(word.size());
    expect(mark);
    const auto found = std::ranges::find(symbol.words, word);
    if (found == symbol.words.end()) {
      reject(symbol.name, " is never ", quote(word), suggest_or_list(word, symbol.words));
    }
    return combine(op, left, literal(is_dtype ? dtype_named(word) : found - symbol.words.begin()));
  }

  Expression& out_;
  Place place_;
  const Scope& scope_;
  std::string_view rest_;
  int depth_ = 0;
};

Expression::Expression(std::string text, Place place, const Scope& scope) : text_(std::move(text)) {
  ExpressionParser(*this, place, scope).parse();
}

}  // namespace qc::registry
