#include "model/data.hpp"

#include <fnmatch.h>

namespace qc::model {

const Json& model_data(const std::string& name) {
  static const Json all = [] {
    constexpr std::pair<const char*, const char*> kFiles[] = {
#include "model_data.inc"
    };
    Json parsed;
    for (const auto& [file, text] : kFiles) parsed[file] = Json::parse(text, nullptr, true, true);
    return parsed;
  }();
  return all.at(name);
}

bool matches(const std::string& pattern, const std::string& name) {
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

bool matches_any(const Json& patterns, const std::string& name) {
  return std::any_of(patterns.begin(), patterns.end(), [&](const Json& pattern) {
    return matches(pattern.get_ref<const std::string&>(), name);
  });
}

bool is_named_as(const char* kind, const std::string& name) {
  return matches_any(model_data("tensors").at(kind), name);
}

const Json& member_of(const Json& object, const char* key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

std::string text_of(const Json& object, const char* key) {
  const Json& value = member_of(object, key);
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

}  // namespace qc::model
