#include "registry/expression.hpp"

#include "support/support.hpp"

#include <cmath>
#include <random>

using namespace qc;
using namespace qc::registry;

namespace {

enum Slot { a, b, count, mode, dtype, other_dtype, bias };

Expression compile(const std::string& text) {
  static const Scope scope{{"A", Symbol::Kind::dimension, {}},
                           {"B", Symbol::Kind::dimension, {}},
                           {"count", Symbol::Kind::number, {}},
                           {"mode", Symbol::Kind::word, {"tensor", "token"}},
                           {"dtype", Symbol::Kind::dtype, {"f16", "f32"}},
                           {"other_dtype", Symbol::Kind::dtype, {"f32"}},
                           {"bias", Symbol::Kind::opaque, {}}};
  return {text, {}, scope};
}

std::string value_of(const std::string& text, const Bindings& bindings = {}) {
  try {
    const Outcome outcome = compile(text).evaluate(bindings);
    return outcome.known() ? cat(outcome.value) : outcome.unknown() ? "unknown" : "undefined";
  } catch (const ManifestError& error) {
    return error.what();
  }
}

// A random sum of products, spelled without brackets, and its value.
std::pair<std::string, double> random_sum(std::mt19937& random) {
  const auto digit = [&] { return static_cast<double>(random() % 9 + 1); };
  std::string text = "0";
  double sum = 0;
  for (auto terms = random() % 4 + 1; terms > 0; --terms) {
    const bool subtract = random() % 2 == 0;
    double product = -digit();
    text += cat(subtract ? " - " : " + ", product);
    for (auto factors = random() % 4; factors > 0; --factors) {
      const double operand = random() % 2 == 0 ? digit() : -digit();
      const double quotient = std::floor(product / operand);
      const size_t op = random() % 3;
      text += cat(std::array{"*", "/", "%"}[op], operand);
      product = std::array{product * operand, quotient, product - quotient * operand}[op];
    }
    sum += subtract ? -product : product;
  }
  return {text, sum};
}

}  // namespace

TEST_CASE("arithmetic follows C's precedence and rounds down") {
  CHECK(value_of("(1 + 2) * 3") == "9");
  CHECK(value_of("ceil_div(129, 128) + ceil_div(-7, 2)") == "-1");
  CHECK(value_of("min(3, max(1, 2))") == "2");
  CHECK(value_of("1 < 2 == 2 >= 2") == "1");
  CHECK(value_of("1 || 0 && 0") == "1");
  CHECK(value_of("!0 + 1") == "2");
  CHECK(value_of("2 <= 1 || 2 > 2 || 3 != 3") == "0");
  std::mt19937 random(2);
  for (int round = 0; round < 2000; ++round) {
    const auto sum = random_sum(random);
    CAPTURE(sum.first);
    REQUIRE(value_of(sum.first) == cat(static_cast<int64_t>(sum.second)));
  }
}

TEST_CASE("overflow and division by zero are undefined, unless the other side decides") {
  for (const char* text :
       {"9223372036854775807 + 1", "4294967296 * 4294967296", "1 / 0", "1 % 0", "ceil_div(1, 0)",
        "(-9223372036854775807 - 1) / -1", "-(-9223372036854775807 - 1)", "1 && 1 / 0"}) {
    CAPTURE(text);
    CHECK(value_of(text) == "undefined");
  }
  CHECK(value_of("1 || 1 / 0") == "1");
  CHECK(value_of("0 && 1 / 0") == "0");
}

TEST_CASE("unknown names leave the result unknown, unless the other side decides") {
  for (const char* text : {"A + 1", "has(bias)", "A > 0 && 1", "0 || mode == 'token'"})
    CHECK(value_of(text) == "unknown");
  CHECK(value_of("A > 0 && 0") == "0");
  CHECK(value_of("A > 0 || 1") == "1");
}

TEST_CASE("words, dtypes and presence") {
  Bindings bindings;
  bindings.set(mode, 1);
  bindings.set(dtype, QC_F16);
  bindings.set(other_dtype, QC_F32);
  bindings.absent = bit(bias);
  CHECK(value_of("mode == 'token' && mode != \"tensor\"", bindings) == "1");
  CHECK(value_of("dtype == 'f16' && dtype != other_dtype && !has(bias)", bindings) == "1");
}

TEST_CASE("a dimension is read from an axis that is linear in it") {
  std::mt19937 random(3);
  for (int round = 0; round < 500; ++round) {
    const auto slope = static_cast<int64_t>(random() % 7 + 2);
    const auto hidden = static_cast<int64_t>(random() % 1000);
    Bindings bindings;
    bindings.set(count, slope);
    const Expression axis = compile("count * (A + 1) + 3");
    CHECK(axis.match(slope * (hidden + 1) + 4, bindings) == Fit::no);
    CHECK(axis.match(3, bindings) == Fit::no);
    REQUIRE(axis.match(slope * (hidden + 1) + 3, bindings) == Fit::yes);
    CHECK(bindings.values[a] == hidden);
  }
  for (const char* text : {"A * A", "A / 2", "A + B", "A + A / 2", "count", "max(A, 1)"}) {
    Bindings bindings;
    CHECK(compile(text).match(4, bindings) == Fit::undecided);
    CHECK(bindings.known == 0);
  }
  Bindings empty;
  empty.set(b, 0);
  CHECK(compile("A * B").match(0, empty) == Fit::yes);
  CHECK_FALSE(holds(empty.known, a));
}

TEST_CASE("a wrong expression says what is wrong") {
  CHECK_CONTAINS(value_of("cuont + 1"), "unknown name \"cuont\"; did you mean \"count\"?");
  CHECK_CONTAINS(value_of("ceildiv(A, 2)"), "did you mean \"ceil_div\"?");
  CHECK_CONTAINS(value_of("mode == 'tokn'"), "did you mean \"token\"?");
  CHECK_CONTAINS(value_of("mode == token"), "put the word in quotes");
  CHECK_CONTAINS(value_of("mode + 1"), "can only be compared");
  CHECK_CONTAINS(value_of("bias > 0"), "only has(bias)");
  CHECK_CONTAINS(value_of("has(A)"), "not a dimension");
  CHECK_CONTAINS(value_of("A = 1"), "unexpected \"= 1\"");
  CHECK_CONTAINS(value_of("(A"), "expected \")\" at the end");
  CHECK_CONTAINS(value_of(""), "expected a name or a number");
  CHECK_CONTAINS(value_of("1.5"), "not a decimal integer");
  CHECK_CONTAINS(value_of("99999999999999999999"), "not a decimal integer");
  CHECK_CONTAINS(value_of(std::string(100000, '(')), "nested more than 32 deep");
  std::string sum = "1";
  for (int i = 0; i < 50000; ++i) sum += "+1";
  CHECK_CONTAINS(value_of(sum), "more than 200 terms");
}
