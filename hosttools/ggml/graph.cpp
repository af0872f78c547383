#include "graph.hpp"

#include <algorithm>

namespace qc::ggml {

bool does_work(const ggml_tensor& node, Purpose purpose) {
  if (ggml_op_is_empty(node.op)) return false;
  return purpose == Purpose::arrange ||
         ((node.flags & GGML_TENSOR_FLAG_COMPUTE) != 0 && !ggml_is_empty(&node));
}

ggml_cgraph part_of(const ggml_cgraph& whole, std::span<ggml_tensor*> nodes) {
  ggml_cgraph part{};
  part.n_nodes = static_cast<int>(nodes.size());
  part.nodes = nodes.data();
  part.use_counts = whole.use_counts;
  part.visited_hash_set = whole.visited_hash_set;
  part.order = whole.order;
  return part;
}

int use_count(const ggml_cgraph& graph, const ggml_tensor* tensor) {
  const ggml_hash_set& visited = graph.visited_hash_set;
  if (visited.size == 0) return 0;
  const size_t place = ggml_hash_find(&visited, tensor);
  return place != GGML_HASHSET_FULL && ggml_bitset_get(visited.used, place) ? graph.use_counts[place] : 0;
}

Graph::Graph(const ggml_cgraph& graph, Purpose purpose) : graph_(graph), purpose_(purpose) {
  places_.reserve(graph.n_nodes);
  users_.reserve(2 * static_cast<size_t>(graph.n_nodes));
  for (ggml_tensor* node : std::span(graph.nodes, graph.n_nodes)) {
    if (does_work(*node, purpose)) {
      places_[node] = static_cast<int>(working_.size());
      working_.push_back(node);
    } else if (!ggml_op_is_empty(node->op)) {
      continue;
    }
    for (const ggml_tensor* source : node->src) {
      if (source != nullptr) users_[source].push_back(node);
    }
  }
}

const Nodes& Graph::users(const ggml_tensor* tensor) const {
  const auto found = users_.find(tensor);
  return found != users_.end() ? found->second : none_;
}

const Nodes& Graph::sole_users(const ggml_tensor* tensor) const {
  const Nodes& here = users(tensor);
  return (tensor->flags & GGML_TENSOR_FLAG_OUTPUT) == 0 && use_count(graph_, tensor) == std::ssize(here)
             ? here
             : none_;
}

ggml_tensor* Graph::sole_user(const ggml_tensor* tensor, ggml_op operation) const {
  const Nodes& all = sole_users(tensor);
  return all.size() == 1 && all[0]->op == operation && all[0]->view_src == nullptr ? all[0] : nullptr;
}

ggml_tensor* Graph::neighbour(const ggml_tensor* node, int distance) const {
  const int place = places_.at(node) + distance;
  return place >= 0 && place < std::ssize(working_) ? working_[place] : nullptr;
}

bool Graph::are_adjacent(const Nodes& nodes) const {
  std::vector<int> places;
  for (const ggml_tensor* node : nodes) {
    if (!places_.contains(node)) return false;
    places.push_back(places_.at(node));
  }
  return std::ranges::max(places) - std::ranges::min(places) + 1 == std::ssize(places);
}

bool Graph::is_written_between(const ggml_tensor* tensor, const ggml_tensor* first,
                               const ggml_tensor* last) const {
  const ggml_tensor* root = tensor->view_src != nullptr ? tensor->view_src : tensor;
  return std::any_of(working_.begin() + places_.at(first), working_.begin() + places_.at(last),
                     [&](const ggml_tensor* node) { return node->view_src == root; });
}

}  // namespace qc::ggml
