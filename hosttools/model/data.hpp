// What is known about models and their files. It is the JSON in data/, which the Python package reads too.
#pragma once

#include <nlohmann/json.hpp>

#include "support/names.hpp"

namespace qc::model {

using Json = nlohmann::json;

// By the file's name, without its extension.
const Json& model_data(const std::string& name);

// A pattern has a shell's *, ? and [...], and must match the whole name.
bool matches(const std::string& pattern, const std::string& name);
// Null counts as an empty list.
bool matches_any(const Json& patterns, const std::string& name);
// Whether data/tensors.jsonc lists the name as that kind.
bool is_named_as(const char* kind, const std::string& name);

// Null when absent.
const Json& member_of(const Json& object, const char* key);
// A string as it is, and another value as JSON. Empty for null.
std::string text_of(const Json& object, const char* key);

}  // namespace qc::model
