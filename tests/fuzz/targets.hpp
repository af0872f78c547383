// Each gives one reader some bytes. A refusal with the reader's own error is fine; anything else is a find.
#pragma once

#include <string_view>

namespace qc::fuzz {

void gguf(std::string_view input);
void safetensors(std::string_view input);
void index(std::string_view input);
void manifest(std::string_view input);
// A whole model, which is imported and converted: config.json, a zero byte, and then the checkpoint.
void model(std::string_view input);

}  // namespace qc::fuzz
