#include "registry/yaml.hpp"

#include <charconv>
#include <cmath>

namespace qc::registry {
namespace {

constexpr size_t kLongestName = 64;
constexpr size_t kMostNames = 256;

std::string subject(const Node& node) { return node.key.empty() ? "the manifest" : quote(node.key); }

[[noreturn]] void expected(const Node& node, std::string_view wanted) {
  std::string found = quote(node.scalar);
  if (node.kind == Node::Kind::null) found = "empty";
  if (node.kind == Node::Kind::list) found = "a list";
  if (node.kind == Node::Kind::map) found = "a map";
  node.reject(subject(node), " must be ", wanted, ", but is ", found);
}

void check_name(std::string_view name, Place place) {
  constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyz_0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ.-";
  if (name.empty() || name.size() > kLongestName || name.find_first_not_of(allowed) != std::string::npos) {
    throw ManifestError(place, cat(quote(name), " is not a name: use 1 to ", kLongestName,
                                   " letters, digits and the characters _ . -"));
  }
}

void check_map(const Node& node) {
  if (node.kind != Node::Kind::map) expected(node, "a map of keys and values");
}

template <class Number>
bool parse_number(std::string_view text, Number& number) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

}  // namespace

const std::string& Node::text() const {
  if (kind != Kind::scalar) expected(*this, "text");
  return scalar;
}

const std::string& Node::name() const {
  check_name(text(), place);
  return scalar;
}

int64_t Node::integer(int64_t min, int64_t max) const {
  int64_t number = 0;
  if (!parse_number(scalar, number)) expected(*this, "a decimal integer of at most 64 bits");
  // YAML 1.1 reads 010 as eight and YAML 1.2 as ten.
  const size_t first = scalar.find_first_not_of("+-");
  if (scalar[first] == '0' && first + 1 < scalar.size()) expected(*this, "written without leading zeros");
  if (number < min || number > max) expected(*this, cat("from ", min, " to ", max));
  return number;
}

double Node::real() const {
  if (scalar == ".inf") return HUGE_VAL;
  if (scalar == "-.inf") return -HUGE_VAL;
  double number = 0;
  if (!parse_number(scalar, number) || std::isnan(number)) expected(*this, "a number");
  return number;
}

bool Node::boolean() const {
  if (equal_ignoring_case(scalar, "true")) return true;
  if (!equal_ignoring_case(scalar, "false")) expected(*this, "true or false");
  return false;
}

size_t Node::choice(std::span<const char* const> choices) const {
  const auto found = std::find(choices.begin(), choices.end(), text());
  if (found == choices.end()) {
    reject(subject(*this), " cannot be ", quote(scalar),
           suggest_or_list(scalar, {choices.begin(), choices.end()}));
  }
  return static_cast<size_t>(found - choices.begin());
}

std::span<const Node> Node::items() const {
  if (kind == Kind::list) return children;
  return {this, 1};
}

Names Node::distinct_names() const {
  if (items().size() > kMostNames) reject(subject(*this), " lists more than ", kMostNames, " names");
  Names names;
  for (const Node& item : items()) {
    if (std::ranges::count(names, item.name()) != 0) item.reject(quote(item.scalar), " is listed twice");
    names.push_back(item.scalar);
  }
  return names;
}

std::span<const Node> Node::entries() const {
  check_map(*this);
  for (const Node& child : children) check_name(child.key, child.key_place);
  return children;
}

void Node::allow_keys(std::initializer_list<std::string_view> keys) const {
  check_map(*this);
  for (const Node& child : children) {
    if (std::ranges::find(keys, child.key) != keys.end()) continue;
    throw ManifestError(child.key_place, cat("unknown key ", quote(child.key),
                                             suggest_or_list(child.key, {keys.begin(), keys.end()})));
  }
}

const Node* Node::find(std::string_view wanted) const {
  check_map(*this);
  for (const Node& child : children) {
    if (child.key == wanted) return child.kind == Kind::null ? nullptr : &child;
  }
  return nullptr;
}

const Node& Node::at(std::string_view wanted) const {
  const Node* child = find(wanted);
  if (child == nullptr) reject(subject(*this), " needs the key ", quote(wanted));
  return *child;
}

std::string Node::text_at(std::string_view wanted) const {
  const Node* child = find(wanted);
  return child == nullptr ? "" : child->text();
}

bool Node::boolean_or(std::string_view wanted, bool fallback) const {
  const Node* child = find(wanted);
  return child == nullptr ? fallback : child->boolean();
}

size_t Node::choice_at(std::string_view wanted, std::span<const char* const> choices) const {
  const Node* child = find(wanted);
  return child == nullptr ? 0 : child->choice(choices);
}

std::span<const Node> Node::items_at(std::string_view wanted) const {
  const Node* child = find(wanted);
  return child == nullptr ? std::span<const Node>() : child->items();
}

std::span<const Node> Node::entries_at(std::string_view wanted) const {
  const Node* child = find(wanted);
  return child == nullptr ? std::span<const Node>() : child->entries();
}

Names Node::names_at(std::string_view wanted) const {
  const Node* child = find(wanted);
  return child == nullptr ? Names() : child->distinct_names();
}

}  // namespace qc::registry
