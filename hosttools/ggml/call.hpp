// One of the library's operations, on ggml's tensors, in place of some nodes.
#pragma once

#include <optional>

#include "graph.hpp"
#include "library.hpp"

namespace qc::ggml {

// All of a tensor's rows as a matrix, if they are evenly spaced and it is f32 or i32.
std::optional<Tensor> as_matrix(const ggml_tensor& tensor);

struct Call {
  struct Operand {
    const char* name;
    ggml_tensor* source;
    Tensor view;
    bool is_output;
  };

  // A tensor that ggml does not know, which passes from one call to others.
  struct ScratchOperand {
    const char* name;
    Tensor view;
    uint64_t offset;
  };

  struct WeightsOperand {
    const char* name;
    ggml_tensor* source;
    const ggml_tensor* tensor_scale;  // may be null
  };

  const char* operation;
  const char* bound;  // the dimension that counts tokens, if a plan needs it
  int64_t tokens;
  Nodes nodes = {};                  // those that do work
  std::vector<Arg> attributes = {};  // and the fixed dimensions, if there are no weights
  std::vector<Operand> operands = {};
  std::vector<WeightsOperand> weights = {};
  std::vector<ScratchOperand> scratch = {};

  // These take tensors that as_matrix() does, and pass over a null one.
  void read(const char* name, ggml_tensor* source);
  void read_flat(const char* name, ggml_tensor* source);  // as a vector
  void write(const char* name, ggml_tensor* target);

  [[nodiscard]] Operand* find(std::string_view name);
  // ggml may give a node the memory of an input that an earlier node was the last to use.
  [[nodiscard]] bool overwrites_its_inputs() const;
};

}  // namespace qc::ggml
