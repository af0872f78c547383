// Reads descriptions without every test compiling a JSON library.
#pragma once

#include <string>
#include <vector>

namespace qc::test {

// The value at a JSON pointer such as "/kernels/0/name": a string as it is, anything else as JSON.
std::string json_at(const std::string& json, const std::string& pointer);

// The items of the array at a pointer, or one field of each.
std::vector<std::string> json_column(const std::string& json, const std::string& pointer,
                                     const char* field = nullptr);

}  // namespace qc::test
