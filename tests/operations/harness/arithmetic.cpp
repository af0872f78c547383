// The shapes of weights and the limits of indices, which no public call evaluates.
#include "harness/declaration.hpp"

namespace qc::harness {
namespace {

class Evaluator {
 public:
  Evaluator(const std::string& text, const Numbers& names) : text_(text), names_(names) {
    std::erase(text_, ' ');
  }

  int64_t whole() {
    const int64_t value = sum();
    if (position_ != text_.size()) fail("only arithmetic is supported");
    return value;
  }

 private:
  [[noreturn]] void fail(const std::string& cause) const {
    throw Error(QC_INVALID_ARGUMENT, "cannot evaluate \"" + text_ + "\": " + cause);
  }

  bool take(char symbol) {
    if (position_ == text_.size() || text_[position_] != symbol) return false;
    ++position_;
    return true;
  }

  int64_t sum_before(char closing) {
    const int64_t value = sum();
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

  int64_t factor() {
    if (take('(')) return sum_before(')');
    if (take('-')) return -factor();
    const size_t end = std::min(text_.find_first_of("+-*/%(),", position_), text_.size());
    const std::string word = text_.substr(position_, end - position_);
    position_ = end;
    if (take('(')) return call(word);
    if (!word.empty() && word.find_first_not_of("0123456789") == std::string::npos) return std::stoll(word);
    if (!names_.contains(word)) fail("the case gives no value for \"" + word + '"');
    return names_.at(word);
  }

  int64_t call(const std::string& function) {
    const int64_t a = sum_before(',');
    const int64_t b = sum_before(')');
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

int64_t evaluate(const std::string& expression, const Numbers& names) {
  return Evaluator(expression, names).whole();
}

}  // namespace qc::harness
