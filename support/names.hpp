// Comparing names, and helping someone who mistyped one.
#pragma once

#include "support/text.hpp"

namespace qc {

std::string lowercase(std::string_view text);
bool equal_ignoring_case(std::string_view a, std::string_view b);
bool contains(const Names& names, std::string_view name);
void add_once(Names& names, const std::string& name);

// `; did you mean "library"?`, or nothing when no name is near.
std::string suggest(std::string_view wrong, const Names& names);
// That suggestion, or else the list if it is short.
std::string suggest_or_list(std::string_view wrong, const Names& names);
// `unknown KIND "NAME"`, and the same help.
std::string unknown_name(std::string_view kind, std::string_view name, const Names& known);

}  // namespace qc
