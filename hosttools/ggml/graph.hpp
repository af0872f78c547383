// One of ggml's graphs, with the way from each tensor to the nodes that use it.
#pragma once

#include <ggml-impl.h>

#include <memory_resource>
#include <span>
#include <unordered_map>
#include <vector>

namespace qc::ggml {

using Nodes = std::pmr::vector<ggml_tensor*>;

// ggml has a back end arrange a graph before it has memory, and then run it. The arrangement must not depend
// on the size of the batch, or ggml would allocate afresh.
enum class Purpose { arrange, run };

// Whether a back end computes anything for it.
bool does_work(const ggml_tensor& node, Purpose purpose);

// Some nodes of `whole`, which keeps count of their uses.
ggml_cgraph part_of(const ggml_cgraph& whole, std::span<ggml_tensor*> nodes);

class Graph {
 public:
  Graph(const ggml_cgraph& graph, Purpose purpose);

  [[nodiscard]] Purpose purpose() const { return purpose_; }
  // False for the parts that the scheduler cuts for a callback, which may read the last node's sources.
  [[nodiscard]] bool is_whole_split() const { return graph_.uid != 0; }
  // Those that do work, in order.
  [[nodiscard]] const Nodes& working() const { return working_; }

  // The working nodes and the views in this graph that take it.
  [[nodiscard]] const Nodes& users(const ggml_tensor* tensor) const;
  // The same, but none if anything else needs it. So it need not be computed if these are not.
  [[nodiscard]] const Nodes& sole_users(const ggml_tensor* tensor) const;
  // Null unless there is one such user, it is of that kind, and it does not work in place.
  [[nodiscard]] ggml_tensor* sole_user(const ggml_tensor* tensor, ggml_op operation) const;

  // The working node that many after this one, or null.
  [[nodiscard]] ggml_tensor* neighbour(const ggml_tensor* node, int distance) const;
  [[nodiscard]] bool are_adjacent(const Nodes& nodes) const;
  // Whether a node between those two writes the tensor in place.
  [[nodiscard]] bool is_written_between(const ggml_tensor* tensor, const ggml_tensor* first,
                                        const ggml_tensor* last) const;

 private:
  const ggml_cgraph& graph_;
  Purpose purpose_;
  Nodes working_;
  std::pmr::monotonic_buffer_resource memory_;                         // The GPU waits while these are made.
  std::pmr::unordered_map<const ggml_tensor*, int> places_{&memory_};  // in working_
  std::pmr::unordered_map<const ggml_tensor*, Nodes> users_{&memory_};
  const Nodes none_;
};

// In the whole graph that this is a part of.
int use_count(const ggml_cgraph& graph, const ggml_tensor* tensor);

}  // namespace qc::ggml
