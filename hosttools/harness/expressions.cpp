// The shapes of weights, the limits of indices and the rules, which no public call evaluates.
#include "harness/case.hpp"
#include "registry/dtype.hpp"

namespace qc::harness {

int64_t evaluate(const std::string& expression, const Numbers& names) {
  registry::Scope scope;
  registry::Bindings bindings;
  for (const auto& [name, value] : names) {
    bindings.set(scope.size(), value);
    scope.push_back({name, registry::Symbol::Kind::number, {}});
  }
  std::string cause = "it has no value in this case";
  try {
    const registry::Outcome outcome = registry::Expression(expression, {}, scope).evaluate(bindings);
    if (outcome.known()) return outcome.value;
  } catch (const registry::ManifestError& error) {
    cause = error.what();
  }
  throw Error(QC_INVALID_ARGUMENT, "cannot evaluate " + quote(expression) + ": " + cause);
}

bool breaks_a_rule(const Declaration& declaration, const Case& call) {
  registry::Bindings bindings;
  for (size_t slot = 0; slot < declaration.scope.size(); ++slot) {
    const auto& [name, kind, words] = declaration.scope[slot];
    if (call.dims.contains(name)) bindings.set(slot, call.dims.at(name));
    if (contains(declaration.flags, name)) bindings.set(slot, 0);
    if (call.numbers.contains(name)) bindings.set(slot, call.numbers.at(name));
    if (call.words.contains(name)) {
      const std::string& word = call.words.at(name);
      const int64_t position = contains(words, word) ? std::ranges::find(words, word) - words.begin() : -1;
      bindings.set(slot, kind == registry::Symbol::Kind::dtype ? registry::dtype_named(word) : position);
    }
    const bool is_given = registry::holds(bindings.known, slot) || call.optionals.contains(name);
    (is_given ? bindings.present : bindings.absent) |= registry::bit(slot);
  }
  return std::ranges::any_of(declaration.rules, [&](const registry::Expression& rule) {
    return rule.evaluate(bindings).is_false();
  });
}

}  // namespace qc::harness
