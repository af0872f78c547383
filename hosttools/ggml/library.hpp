// The registry, and what it has for each of ggml's types.
#pragma once

#include <ggml.h>
#include <quixicore/quixicore.hpp>

#include "support/text.hpp"

namespace qc::ggml {

const Registry& registry();

struct Format {
  std::string name;
  int64_t block_length;
  bool has_tensor_scale;
};

// Null unless the tensor could be our weights: a whole matrix or stack in a registered format.
const Format* format_of(const ggml_tensor& tensor);

// For a tensor that has a format.
Weights describe_weights(const ggml_tensor& tensor, Device device, Layout layout);

// Whether a dense product of that many tokens rounds them to int8, not bf16. GGML_QUIXI_ACTIVATIONS may
// decide.
bool takes_int8(const ggml_tensor& weights, int64_t tokens);

// For tests. Counts the launches of each operation, takes any leaf for constant weights, and int8 for few
// tokens.
bool is_under_test();

// To standard error, because llama.cpp's programs hide what ggml logs. A line is said only once in a row.
void say(const std::string& line);

}  // namespace qc::ggml
