// GGUF's metadata, in a GGUF file or as the text that a safetensors file made from one has.
#pragma once

#include "checkpoint/checkpoint.hpp"
#include "model/data.hpp"

namespace qc::model {

Json json_of(const checkpoint::Value& value);
// As JSON, even if a string in it is not UTF-8.
std::string printed(const Json& value);
// Text that is a number, a truth value or a list becomes one.
Json setting_of(const checkpoint::Value& value);

// These are too large for safetensors' metadata.
bool is_tokenizer_array(const checkpoint::Metadata& key);

// The start, end and padding tokens, as generation_config.json has them. Null when the file names none.
Json gguf_generation_config(const checkpoint::Checkpoint& file);

}  // namespace qc::model
