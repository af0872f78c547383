#include "cli/json.hpp"

#include <iostream>
#include <set>

#include "cli/table.hpp"

namespace qc::cli {
namespace {

std::string plain_text(const Json& value) {
  if (value.is_null()) return "";
  if (value.is_string()) return value.get<std::string>();
  return value.is_array() ? join(words_of(value)) : json_text(value);
}

}  // namespace

std::string json_text(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

void print_json(const Json& value) { std::cout << json_text(value, 2) << '\n'; }

const Json& member(const Json& object, const char* key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

std::string field(const Json& object, const char* key) { return plain_text(member(object, key)); }

std::vector<std::string> words_of(const Json& list) {
  std::vector<std::string> words;
  for (const Json& item : list) words.push_back(plain_text(item));
  return words;
}

std::vector<std::string> distinct(const Json& objects, const char* key) {
  std::vector<std::string> values;
  std::set<std::string> seen;
  for (const Json& object : objects) {
    if (!member(object, key).is_null() && seen.insert(field(object, key)).second)
      values.push_back(field(object, key));
  }
  return values;
}

}  // namespace qc::cli
