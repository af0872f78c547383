// All between a layer's Q, K and V and its attention, as one call of rope_kv_insert: any norms of the heads,
// RoPE, and both writes to the cache.
#pragma once

#include "call.hpp"

namespace qc::ggml {

// For one graph's nodes, in order. Layers that turn by the same angles share a table of them.
class RopeCalls {
 public:
  RopeCalls(const Graph& graph, Scratch& scratch) : graph_(graph), scratch_(scratch) {}

  // Empty unless `node` writes the keys in such a run of nodes.
  std::optional<Call> of(ggml_tensor* node);

 private:
  struct Table {
    const ggml_tensor* rope;  // the last that used it
    Call::ScratchOperand angles;
  };

  const Graph& graph_;
  Scratch& scratch_;
  std::vector<Table> tables_;
};

// What stock turns to fill a table: ones, and then as many zeros.
Buffer make_unit_pairs(Device device);

// A node for stock that fills a table with the cosines and sines of a ROPE node. So every kind of scaling
// comes out as stock has it.
class AngleNode {
 public:
  AngleNode(const ggml_tensor& rope, const Buffer& unit_pairs, void* table);
  AngleNode(const AngleNode&) = delete;
  AngleNode& operator=(const AngleNode&) = delete;

  ggml_tensor* node() { return &node_; }

 private:
  ggml_tensor source_, node_;
};

}  // namespace qc::ggml
