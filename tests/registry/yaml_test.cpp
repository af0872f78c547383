#include "registry/yaml.hpp"

#include "support/support.hpp"

#include <random>

using namespace qc;
using namespace qc::registry;

namespace {

std::string flatten(const Node& node) {
  Names parts;
  for (const Node& child : node.children) {
    parts.push_back(node.kind == Node::Kind::map ? child.key + "=" + flatten(child) : flatten(child));
  }
  return node.kind == Node::Kind::scalar ? node.scalar : "(" + join(parts, " ") + ")";
}

template <class Read>
std::string refusal(const std::string& source, Read read) {
  try {
    read(parse_yaml(source));
  } catch (const ManifestError& error) {
    return cat(error.place.line, ":", error.place.column, ": ", error.what());
  }
  return "accepted";
}

std::string refusal(const std::string& source) {
  return refusal(source, [](const Node&) {});
}

std::string repeat(std::string_view part, size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i) text += part;
  return text;
}

}  // namespace

TEST_CASE("ways of saving and styling a file read the same") {
  for (const char* source : {
           "a: 1\nb:\n  - x\n  - c: two words\n",
           "a: 1\r\nb:\r\n  - x\r\n  - c: two words\r\n",
           "a: 1\rb:\r  - x\r  - c: two words",
           "\uFEFFa: 1\nb:\n- x\n- c: two words\n",
           "# caf\xC3\xA9\n\na: 1  # one\nb:   \n    # none\n    - x\n    - c: two words\n\n\n",
           "{a: 1, b: [x, {c: two words}]}",
           R"({"a": 1, "b": ["x", {"c": "two words"}]})",
           "%YAML 1.2\n---\na: '1'\nb:\n  - x\n  - c: >-\n      two\n      words\n...\n",
           "---\r\na: 1\r\nb:\r\n  - x\r\n  - c: >-\r\n      two\r\n      words\r\n---\r\n",
       }) {
    CAPTURE(source);
    CHECK(flatten(parse_yaml(source)) == "(a=1 b=(x (c=two words)))");
  }
}

TEST_CASE("hostile files are refused with their place") {
  CHECK_CONTAINS(refusal("a: &x [1, 2]\nb: [*x, *x]\n"), "2:5: aliases");
  CHECK_CONTAINS(refusal("a: 1\nb: 2\na: 3\n"), "3:1: the key \"a\" is repeated");
  CHECK_CONTAINS(refusal("\xEF\xBB\xBF{a: 1, a: 3}"), "1:8: the key \"a\" is repeated");
  CHECK_CONTAINS(refusal(","), "unexpected text");
  CHECK_CONTAINS(refusal("{a: 1},"), "unexpected text");
  CHECK_CONTAINS(refusal("a: 1\n---\nb: 2\n"), "3:1: a manifest is one YAML document");
  CHECK_CONTAINS(refusal("? [a]\n: 1\n"), "a key must be a word");
  CHECK_CONTAINS(refusal("a: !!python/object x"), "1:4: YAML tags");
  CHECK_CONTAINS(refusal("a: [1, 2\nb: 3"), "invalid YAML");
  CHECK_CONTAINS(refusal(std::string("a: 1\nb: \0", 9)), "2:4: the control character \"\\x00\"");
  CHECK_CONTAINS(refusal(std::string("\xFF\xFE"
                                     "a\0",
                                     4)),
                 "save it as UTF-8");
  CHECK_CONTAINS(refusal(repeat("[", 100000)), "deeper than 16");
  CHECK_CONTAINS(refusal(repeat("- ", 100000)), "deeper than 16");
  CHECK_CONTAINS(refusal("[" + repeat("a,", 60000) + "]"), "more than 50000 values");
  CHECK_CONTAINS(refusal(repeat("#", kMaxYamlBytes + 1)), "larger than the limit");
  CHECK_CONTAINS(refusal(repeat("k", 500) + ": [1]"), "is too long");
}

TEST_CASE("characters that come with pasted text are named") {
  CHECK_CONTAINS(refusal("a:\n\tb:\n\t\tc: 1\n"), "line 2 is indented with a tab");
  CHECK_CONTAINS(refusal("a:\xC2\xA0x\nb: 1\n"), "line 1 has a no-break space");
  CHECK_CONTAINS(refusal("```yaml\na: 1\n```\n"), "line 1 has a Markdown fence");
}

TEST_CASE("an unquoted negation is not lost as a tag") {
  CHECK_CONTAINS(refusal("when: !has(x)"), "in double quotes");
  CHECK_CONTAINS(refusal("a: \xC3\xA9\r\nwhen: ! has(x)"), "2:7: YAML tags");
  CHECK(parse_yaml("when: \"!has(x)\"").at("when").text() == "!has(x)");
}

TEST_CASE("numbers and booleans have one reading") {
  const auto integer = [](const Node& root) { static_cast<void>(root.at("n").integer(-5, 99)); };
  CHECK(parse_yaml("n: -5").at("n").integer() == -5);
  CHECK(parse_yaml("n: +0").at("n").integer() == 0);
  CHECK(parse_yaml("n: 1e-6").at("n").real() == 1e-6);
  CHECK(parse_yaml("n: True").at("n").boolean());
  CHECK_CONTAINS(refusal("n: 010", integer), "1:4: \"n\" must be written without leading zeros");
  CHECK_CONTAINS(refusal("n: 100", integer), "from -5 to 99");
  CHECK_CONTAINS(refusal("n:", integer), "needs the key \"n\"");
  for (const char* text : {"0x10", "1.0", "1_0", "9223372036854775808", "[1]", "''", "+-1", "yes"}) {
    CHECK_CONTAINS(refusal(cat("n: ", text), integer), "must be a decimal integer");
  }
  CHECK_CONTAINS(refusal("n: no", [](const Node& root) { static_cast<void>(root.boolean_or("n", true)); }),
                 "true or false");
}

TEST_CASE("random punctuation is read or refused, and nothing else") {
  constexpr std::string_view alphabet = "ab1 \n\n\t:,-?[]{}&*!|>'\"#%@\\.";
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string source(random() % 24, ' ');
    for (char& c : source) c = alphabet[random() % alphabet.size()];
    accepted += refusal(source) == "accepted" ? 1 : 0;
  }
  CHECK(accepted > 1000);
  CHECK(accepted < 19000);
}

TEST_CASE("near names are suggested, and far ones are not") {
  const Names names{"library", "kernels", "q4_K", "q4_0", "x"};
  CHECK(suggest("libary", names) == "; did you mean \"library\"?");
  CHECK(suggest("kerenls", names) == "; did you mean \"kernels\"?");
  CHECK(suggest("Q4K", names) == "; did you mean \"q4_K\"?");
  CHECK(suggest("z", names).empty());
  CHECK(suggest_or_list("banana", {"a", "b"}) == "; the choices are a, b");
}
