// One of the library's operations, on ggml's tensors, in place of some nodes.
#pragma once

#include <functional>
#include <optional>

#include "graph.hpp"
#include "library.hpp"

namespace qc::ggml {

// All of a tensor's rows as a matrix, if they are evenly spaced and it is f32 or i32.
std::optional<Tensor> as_matrix(const ggml_tensor& tensor);

// Those of ggml's axes, outermost first. The last must be contiguous.
Tensor view_of(const ggml_tensor& tensor, const std::vector<int>& axes);

// Whether the back end takes a node that the library could run.
using IsOurs = std::function<bool(const ggml_tensor&)>;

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

    [[nodiscard]] uint64_t bytes() const { return 4 * view.elements(); }  // It is f32 or i32.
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
  bool is_product = false;
  bool starts_afresh = false;  // It reads early what an earlier launch wrote, so none may still be running.
  const ggml_tensor* angles_of = nullptr;  // a ROPE node, whose angles must first be put in `scratch`

  // These take tensors that as_matrix() does, and pass over a null one.
  void read(const char* name, ggml_tensor* source);
  void read_flat(const char* name, ggml_tensor* source);  // as a vector
  void write(const char* name, ggml_tensor* target);

  [[nodiscard]] Operand* find(std::string_view name);
  // ggml may give a node the memory of an input that an earlier node was the last to use.
  [[nodiscard]] bool overwrites_its_inputs() const;
};

// Deals out the scratch memory of one graph.
class Scratch {
 public:
  Call::ScratchOperand take(const char* name, qc_dtype dtype, std::initializer_list<int64_t> shape);

 private:
  uint64_t bytes_ = 0;
};

}  // namespace qc::ggml
