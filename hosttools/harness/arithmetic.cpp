// The shapes of weights, the limits of indices and the rules, which no public call evaluates.
#include "harness/declaration.hpp"

namespace qc::harness {
namespace {

class Unknown : public Error {
  using Error::Error;
};

class Evaluator {
 public:
  Evaluator(const std::string& text, const Numbers& names) : text_(text), names_(names) {
    std::erase(text_, ' ');
  }

  int64_t whole() {
    const int64_t value = either();
    if (position_ != text_.size()) fail("expected an operator");
    return value;
  }

 private:
  template <class Failure = Error>
  [[noreturn]] void fail(const std::string& cause) const {
    throw Failure(QC_INVALID_ARGUMENT, "cannot evaluate \"" + text_ + "\": " + cause);
  }

  bool take(char symbol) {
    if (position_ == text_.size() || text_[position_] != symbol) return false;
    ++position_;
    return true;
  }

  bool take(std::string_view symbol) {
    if (text_.compare(position_, symbol.size(), symbol) != 0) return false;
    position_ += symbol.size();
    return true;
  }

  int64_t either() {
    int64_t value = both();
    while (take("||")) value = both() != 0 || value != 0 ? 1 : 0;
    return value;
  }

  int64_t both() {
    int64_t value = comparison();
    while (take("&&")) value = comparison() != 0 && value != 0 ? 1 : 0;
    return value;
  }

  int64_t comparison() {
    const int64_t left = sum();
    if (take("==")) return left == sum() ? 1 : 0;
    if (take("!=")) return left != sum() ? 1 : 0;
    if (take("<=")) return left <= sum() ? 1 : 0;
    if (take(">=")) return left >= sum() ? 1 : 0;
    if (take('<')) return left < sum() ? 1 : 0;
    if (take('>')) return left > sum() ? 1 : 0;
    return left;
  }

  int64_t value_before(char closing) {
    const int64_t value = either();
    if (!take(closing)) fail(std::string("expected '") + closing + "'");
    return value;
  }

  [[nodiscard]] int64_t floor_divide(int64_t a, int64_t b) const {
    if (b <= 0) fail("the divisor is " + std::to_string(b));
    return a / b - (a % b < 0 ? 1 : 0);
  }

  int64_t sum() {
    for (int64_t value = product();;) {
      if (take('+')) {
        value += product();
      } else if (take('-')) {
        value -= product();
      } else {
        return value;
      }
    }
  }

  int64_t product() {
    for (int64_t value = factor();;) {
      if (take('*')) {
        value *= factor();
      } else if (take('/')) {
        value = floor_divide(value, factor());
      } else if (take('%')) {
        const int64_t divisor = factor();
        value -= floor_divide(value, divisor) * divisor;
      } else {
        return value;
      }
    }
  }

  std::string next_word() {
    const size_t begin = position_;
    position_ = std::min(text_.find_first_of("+-*/%(),=!<>&|", begin), text_.size());
    return text_.substr(begin, position_ - begin);
  }

  int64_t factor() {
    if (take('(')) return value_before(')');
    if (take('-')) return -factor();
    if (take('!')) return factor() == 0 ? 1 : 0;
    const std::string word = next_word();
    if (word.starts_with('\'')) return word_value(word.substr(1, word.size() - 2));
    if (take('(')) return call(word);
    if (!word.empty() && word.find_first_not_of("0123456789") == std::string::npos) return std::stoll(word);
    if (!names_.contains(word)) fail<Unknown>("the case gives no value for \"" + word + '"');
    return names_.at(word);
  }

  int64_t call(const std::string& function) {
    if (function == "has") {
      const bool given = names_.contains(next_word());
      if (!take(')')) fail("expected ')'");
      return given ? 1 : 0;
    }
    const int64_t a = value_before(',');
    const int64_t b = value_before(')');
    if (function == "ceil_div") return -floor_divide(-a, b);
    if (function == "min") return std::min(a, b);
    if (function == "max") return std::max(a, b);
    fail("unknown function " + function);
  }

  std::string text_;
  const Numbers& names_;
  size_t position_ = 0;
};

}  // namespace

int64_t word_value(const std::string& word) { return static_cast<int64_t>(std::hash<std::string>{}(word)); }

bool is_broken(const std::string& rule, const Numbers& names) {
  try {
    return evaluate(rule, names) == 0;
  } catch (const Unknown&) {
    return false;
  }
}

int64_t evaluate(const std::string& expression, const Numbers& names) {
  return Evaluator(expression, names).whole();
}

}  // namespace qc::harness
