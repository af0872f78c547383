// A product with weights, together with the scale and the bias that llama.cpp's graphs put after it.
#pragma once

#include "call.hpp"

namespace qc::ggml {

// Whether it is f32 weights of that shape, such as a bias.
bool holds_constants(const ggml_tensor* tensor, int64_t cols, int64_t rows);

// Whether the library has the node's operation, for its shapes and types: MUL_MAT, MUL_MAT_ID or GET_ROWS.
bool is_product(const ggml_tensor& node);

// Whether it multiplies by a small matrix of f32 weights.
bool is_router(const ggml_tensor& node);

struct Projection {
  // The product alone.
  explicit Projection(ggml_tensor* product);
  // With all that can be fused. `takes_any_scale`: even if the weights have no plane for it.
  Projection(const Graph& graph, ggml_tensor* product, bool takes_any_scale = false);

  [[nodiscard]] ggml_tensor* result() const { return nodes.back(); }
  // Whether they could be a gate and its up.
  [[nodiscard]] bool pairs_with(const Projection& other) const;
  // Adds its nodes, weights and bias.
  void add_to(Call& call, const char* weights_name, const char* bias_name) const;

  ggml_tensor *weights, *x;
  ggml_tensor* ids;              // of the experts; may be null, as may the rest
  ggml_tensor* scale = nullptr;  // one value, or one for each expert
  ggml_tensor* bias = nullptr;
  Nodes nodes;

 private:
  void take_scale(const Graph& graph);
  void take_bias(const Graph& graph);
};

}  // namespace qc::ggml
