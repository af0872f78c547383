// A YAML tree that is safe to build from anyone's file, and whose errors give file, line and column.
#pragma once

#include "registry/fail.hpp"

#include <limits>

namespace qc::registry {

inline constexpr size_t kMaxYamlBytes = size_t{256} << 10;
inline constexpr size_t kMaxYamlDepth = 16;
inline constexpr size_t kMaxYamlNodes = 50000;

struct Place {
  int line = 1;
  int column = 1;
};

// The reader of a file adds the file's name.
class ManifestError : public std::runtime_error {
 public:
  ManifestError(Place where, const std::string& cause) : std::runtime_error(cause), place(where) {}
  Place place;
};

// Every accessor throws ManifestError when the node is not what was asked for.
struct Node {
  enum class Kind { null, scalar, list, map };

  Kind kind = Kind::null;
  Place place;
  std::string scalar;
  std::vector<Node> children;
  std::string key;  // its name in the map that holds it; items take their list's, for messages
  Place key_place;

  [[noreturn]] void reject(const auto&... pieces) const { throw ManifestError(place, cat(pieces...)); }

  [[nodiscard]] const std::string& text() const;
  // Letters, digits and "_.-".
  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] int64_t integer(int64_t min = std::numeric_limits<int64_t>::min(),
                                int64_t max = std::numeric_limits<int64_t>::max()) const;
  [[nodiscard]] double real() const;
  [[nodiscard]] bool boolean() const;
  // The position of this word among the choices.
  [[nodiscard]] size_t choice(std::span<const char* const> choices) const;
  // A list's items; anything else stands for a list of one.
  [[nodiscard]] std::span<const Node> items() const;
  [[nodiscard]] Names distinct_names() const;
  // A map's values, each with a key that is a name().
  [[nodiscard]] std::span<const Node> entries() const;

  void allow_keys(std::initializer_list<std::string_view> keys) const;
  // A key with an empty value counts as missing.
  [[nodiscard]] const Node* find(std::string_view wanted) const;
  [[nodiscard]] const Node& at(std::string_view wanted) const;
  [[nodiscard]] bool boolean_or(std::string_view wanted, bool fallback) const;
  // The first choice is the default.
  [[nodiscard]] size_t choice_at(std::string_view wanted, std::span<const char* const> choices) const;
  // These give nothing when the key is missing.
  [[nodiscard]] std::string text_at(std::string_view wanted) const;
  [[nodiscard]] std::span<const Node> items_at(std::string_view wanted) const;
  [[nodiscard]] std::span<const Node> entries_at(std::string_view wanted) const;
  [[nodiscard]] Names names_at(std::string_view wanted) const;
};

// One document, with no aliases, tags or repeated keys.
Node parse_yaml(std::string_view source);

}  // namespace qc::registry
