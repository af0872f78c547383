// FLASH_ATTN_EXT as calls of attention or decode_attention.
#pragma once

#include "call.hpp"

namespace qc::ggml {

// Whether the library has the node's operation, for its shapes and types.
bool is_attention(const ggml_tensor& node);

// Whether that beats stock on the GPU.
bool is_quicker_attention(const ggml_tensor& node, const qc_gpu_info& gpu);

// For one graph's nodes, in order. Layers share a mask, so its ranges are found only before the first of
// them.
class AttentionCalls {
 public:
  AttentionCalls(const Graph& graph, Scratch& scratch) : graph_(graph), scratch_(scratch) {}

  std::vector<Call> of(ggml_tensor* node);

 private:
  struct Found {
    const ggml_tensor* last_user;
    Call::ScratchOperand ranges;
  };

  const Graph& graph_;
  Scratch& scratch_;
  std::unordered_map<const ggml_tensor*, Found> by_mask_;
};

}  // namespace qc::ggml
