// The integer expressions of manifests: compiled once, then evaluated without allocating.
#pragma once

#include "registry/yaml.hpp"

#include <array>
#include <bit>
#include <optional>

namespace qc::registry {

// A set of slots.
using Mask = uint64_t;
inline constexpr size_t kMaxSlots = 64;

constexpr Mask bit(size_t slot) { return Mask{1} << slot; }
constexpr bool holds(Mask mask, size_t slot) { return (mask & bit(slot)) != 0; }

template <class Visit>
void for_each_slot(Mask mask, Visit visit) {
  for (; mask != 0; mask &= mask - 1) visit(static_cast<size_t>(std::countr_zero(mask)));
}

// What is known about an operation's names so far.
struct Bindings {
  Mask known = 0;
  Mask present = 0;  // has() is true for these, false for the absent, and unknown for the rest
  Mask absent = 0;
  std::array<int64_t, kMaxSlots> values{};

  void set(size_t slot, int64_t value) {
    values[slot] = value;
    known |= bit(slot);
  }
};

// A name that expressions may use. Its position in the scope is its slot.
struct Symbol {
  enum class Kind {
    dimension,
    number,
    word,    // its value is a position in `words`, or -1 for none of them
    dtype,   // its value is a qc_dtype named in `words`
    opaque,  // only has() can ask about it
  };

  std::string name;
  Kind kind = Kind::number;
  Names words;
};
using Scope = std::vector<Symbol>;

// What an expression may ask of a format, as in format.block_length.
inline constexpr std::array kBlockFields{".block_length", ".block_bytes", ".block_rows"};

struct Outcome {
  enum class State { known, unknown, undefined };  // undefined: overflow or division by zero

  State state = State::known;
  int64_t value = 0;

  [[nodiscard]] bool known() const { return state == State::known; }
  [[nodiscard]] bool unknown() const { return state == State::unknown; }
  [[nodiscard]] bool is_true() const { return known() && value != 0; }
  [[nodiscard]] bool is_false() const { return !unknown() && !is_true(); }
};

enum class Fit { yes, no, undecided };

class Expression {
 public:
  // Throws ManifestError at `place`.
  Expression(std::string text, Place place, const Scope& scope);
  Expression(const Node& node, const Scope& scope) : Expression(node.text(), node.place, scope) {}

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] Mask values_used() const { return values_used_; }
  [[nodiscard]] Mask presence_used() const { return presence_used_; }

  // && and || need only the side that decides them.
  [[nodiscard]] Outcome evaluate(const Bindings& bindings) const { return evaluate(terms_.back(), bindings); }

  // Whether this equals `extent`. When it is linear in the one dimension not yet known, binds that.
  Fit match(int64_t extent, Bindings& bindings) const {
    const Term& root = terms_.back();
    if (root.op != Op::value || !holds(root.linear, root.slot())) return solve(extent, bindings);
    if (!holds(bindings.known, root.slot())) bindings.set(root.slot(), extent);
    return bindings.values[root.slot()] == extent ? Fit::yes : Fit::no;
  }

 private:
  friend class ExpressionParser;

  // clang-format off
  enum class Op : uint8_t {
    literal, value, has, add, subtract, multiply, divide, remainder, ceil_div, min, max,
    less, less_equal, greater, greater_equal, equal, not_equal, both, either,
  };
  // clang-format on

  struct Term {
    Op op = Op::literal;
    uint16_t left = 0;  // positions in terms_
    uint16_t right = 0;
    int64_t number = 0;  // a literal, or a slot
    Mask used = 0;
    Mask linear = 0;  // the dimensions among `used` that this is linear in

    [[nodiscard]] size_t slot() const { return static_cast<size_t>(number); }
  };

  [[nodiscard]] Outcome evaluate(const Term& term, const Bindings& bindings) const;
  static Outcome apply(Op op, int64_t a, int64_t b);
  Fit solve(int64_t extent, Bindings& bindings) const;

  std::string text_;
  std::vector<Term> terms_;  // operands before their operator
  Mask values_used_ = 0;
  Mask presence_used_ = 0;
};

using Shape = std::vector<Expression>;

Shape parse_shape(const Node& node, const Scope& scope, size_t max_rank);
Names texts_of(const Shape& shape);
Mask values_used(const Shape& shape);

// "M = 4, dtype = f16": the known values among `slots`.
std::string show_values(const Scope& scope, Mask slots, const Bindings& bindings);

}  // namespace qc::registry
