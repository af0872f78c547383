#include "rope_attention.hpp"

#include <utility>

#include "weights.hpp"

namespace qc::ggml {
namespace {

// The result is f32, and for more tokens the next product would round that in a pass of its own.
constexpr int64_t most_sequences = 12;

// Through views alone.
bool reaches_only(const Graph& graph, const ggml_tensor* from, const ggml_tensor* to) {
  const Nodes& users = graph.sole_users(from);
  return users.size() == 1 &&
         (users[0] == to || (ggml_op_is_empty(users[0]->op) && reaches_only(graph, users[0], to)));
}

bool have_same_steps(const Tensor& a, const Tensor& b) {
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.shape[axis] != b.shape[axis] || (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]))
      return false;
  }
  return true;
}

// Cuts the cache's rows into pages, and gives the first that is attended to. Negative if it does not fit.
int64_t into_pages(Tensor& cache, int64_t page, const Tensor& attended) {
  const int64_t row = cache.strides[0], rows = cache.shape[0];
  const int64_t offset = (static_cast<char*>(attended.data) - static_cast<char*>(cache.data)) / 2;
  if (attended.dtype != cache.dtype || rows % page != 0 || offset < 0 || offset % (page * row) != 0)
    return -1;
  const int64_t first = offset / (page * row), heads = cache.shape[2], length = cache.shape[3];
  cache.shape[0] = rows / page;
  cache.shape[1] = page;
  cache.strides[0] = page * row;
  cache.strides[1] = row;
  const bool is_listed = attended.rank == 3;
  Tensor expected = is_listed ? Tensor(nullptr, cache.dtype, {attended.shape[0], heads, length}) : cache;
  std::copy_n(cache.strides + (is_listed ? 1 : 0), attended.rank, expected.strides);
  if (!is_listed) std::copy_n(attended.shape, 2, expected.shape);
  const bool fits =
      first + attended.shape[0] <= cache.shape[0] && (is_listed ? first == 0 : attended.shape[1] <= page);
  return fits && have_same_steps(expected, attended) ? first : -1;
}

// Empty unless that attends, with just those queries, to whole streams of the same cache.
std::optional<Call> rope_attention(const Graph& graph, Call rope, Call attention) {
  const Call::Operand* turned = rope.find("q_out");
  const Call::Operand *q = attention.find("q"), *k = attention.find("k"), *sinks = attention.find("sinks");
  if (std::string_view(attention.operation) != "decode_attention" || attention.tokens > most_sequences ||
      turned == nullptr || attention.find("mask") == nullptr || k->source->view_src == nullptr ||
      (sinks != nullptr && !is_constant(*sinks->source)) ||
      !reaches_only(graph, turned->source, attention.nodes[0]) || q->view.data != turned->view.data ||
      !have_same_steps(q->view, turned->view))
    return {};
  const int64_t page = attention.find("block_table") != nullptr ? 1 : k->source->view_src->ne[1];
  const int64_t first_page = into_pages(rope.find("k_cache")->view, page, k->view);
  if (first_page < 0 || into_pages(rope.find("v_cache")->view, page, attention.find("v")->view) != first_page)
    return {};

  Call call{"rope_decode_attention", "B", attention.tokens, rope.nodes, attention.attributes};
  call.nodes.push_back(attention.nodes[0]);
  call.angles_of = rope.angles_of;
  call.scratch = {rope.scratch[0], attention.scratch[0]};
  const auto is_among = [](const char* name, std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name) != 0;
  };
  std::ranges::copy_if(rope.attributes, std::back_inserter(call.attributes), [&](const Arg& each) {
    return is_among(each.name, {"R", "eps", "interleaved"});
  });
  call.attributes.insert(call.attributes.end(),
                         {{"page", page}, {"first_page", first_page}, {"read_early", true}});
  std::ranges::copy_if(rope.operands, std::back_inserter(call.operands),
                       [&](const Call::Operand& each) { return !is_among(each.name, {"q_out"}); });
  std::ranges::copy_if(attention.operands, std::back_inserter(call.operands), [&](const Call::Operand& each) {
    return !is_among(each.name, {"q", "k", "v"});
  });
  if (!graph.are_adjacent(call.nodes) || call.overwrites_its_inputs()) return {};
  return call;
}

}  // namespace

void join_rope_and_attention(const Graph& graph, std::vector<Call>& calls) {
  bool has_new_tables = true;
  for (auto call = calls.begin(); call != calls.end(); ++call) {
    const std::string_view operation = call->operation;
    has_new_tables |= call->angles_of != nullptr || operation == "mask_ranges";
    if (operation != "rope_kv_insert" || call + 1 == calls.end()) continue;
    std::optional<Call> both = rope_attention(graph, *call, call[1]);
    if (!both) continue;
    *call = std::move(*both);
    call->starts_afresh = std::exchange(has_new_tables, false);
    calls.erase(call + 1);
  }
}

}  // namespace qc::ggml
