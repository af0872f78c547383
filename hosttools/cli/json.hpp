#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace qc::cli {

using Json = nlohmann::ordered_json;

// Invalid UTF-8, which paths and checkpoints may hold, becomes U+FFFD. A negative indent gives one line.
std::string json_text(const Json& value, int indent = -1);
void print_json(const Json& value);

// A member, or null when there is none.
const Json& member(const Json& object, const char* key);

// A member as a person would write it: no quotes, lists joined by commas, and nothing for null.
std::string field(const Json& object, const char* key);

// The items of a list, each written that way.
std::vector<std::string> words_of(const Json& list);

// The distinct values that the objects of a list have for a member, in order.
std::vector<std::string> distinct(const Json& objects, const char* key);

}  // namespace qc::cli
