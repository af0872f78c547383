#include "rope.hpp"

#include <cstring>

#include "projection.hpp"

namespace qc::ggml {
namespace {

constexpr int64_t widest_head = 512;
constexpr int width_parameter = 1, mode_parameter = 2;

int32_t mode_of(const ggml_tensor& rope) { return ggml_get_op_params_i32(&rope, mode_parameter); }

// A ROPE node, with any norm before it.
struct Turn {
  ggml_tensor *rope, *source;
  ggml_tensor* norm_weight = nullptr;
  float eps = 0;
  Nodes nodes;

  Turn(const Graph& graph, ggml_tensor* node) : rope(node), source(node->src[0]), nodes{node} {
    ggml_tensor *scaled = source, *norm = scaled->src[0];
    if (scaled->op != GGML_OP_MUL || norm->op != GGML_OP_RMS_NORM || norm->view_src != nullptr ||
        graph.sole_user(norm, GGML_OP_MUL) != scaled || graph.sole_user(scaled, GGML_OP_ROPE) != rope ||
        !holds_constants(scaled->src[1], rope->ne[0], 1))
      return;
    source = norm->src[0];
    norm_weight = scaled->src[1];
    eps = ggml_get_op_params_f32(norm, 0);
    nodes = {norm, scaled, rope};
  }

  [[nodiscard]] bool has_f32_heads() const {
    return source->type == GGML_TYPE_F32 && source->nb[0] == sizeof(float);
  }
};

// Stock is as quick where only a part of each head turns.
bool turns_whole_heads(const ggml_tensor* node) {
  if (node == nullptr || node->op != GGML_OP_ROPE || node->type != GGML_TYPE_F32 || node->view_src != nullptr)
    return false;
  const int64_t length = node->ne[0];
  return ggml_get_op_params_i32(node, width_parameter) == length && length % 16 == 0 &&
         length <= widest_head && node->ne[3] == 1 && mode_of(*node) != GGML_ROPE_TYPE_VISION;
}

bool have_same_angles(const ggml_tensor& a, const ggml_tensor& b) {
  return a.src[1] == b.src[1] && a.src[2] == b.src[2] &&
         std::memcmp(a.op_params, b.op_params, sizeof a.op_params) == 0;
}

// Whether it writes a row of that many values for each token to a 16-bit cache.
bool writes_cache(const ggml_tensor* node, int64_t values, int64_t tokens) {
  if (node == nullptr || node->op != GGML_OP_SET_ROWS ||
      (node->type != GGML_TYPE_F16 && node->type != GGML_TYPE_BF16))
    return false;
  const ggml_tensor *rows = node->src[0], *slots = node->src[1];
  return ggml_is_matrix(node) && ggml_is_contiguous(node) && rows->type == GGML_TYPE_F32 &&
         rows->ne[0] == values && rows->ne[1] == tokens && as_matrix(*rows) && slots->type == GGML_TYPE_I64 &&
         ggml_is_contiguous(slots);
}

// Cuts the last axis into heads.
Tensor in_heads(Tensor view, int64_t length) {
  view.shape[view.rank - 1] /= length;
  view.strides[view.rank - 1] = length;
  view.shape[view.rank] = length;
  view.strides[view.rank++] = 1;
  return view;
}

Call insertion(const Turn& q, const Turn& k, ggml_tensor* write_k, ggml_tensor* write_v) {
  const int64_t length = k.rope->ne[0];
  Call call{"rope_kv_insert", nullptr, 0, q.nodes};
  call.nodes.insert(call.nodes.end(), k.nodes.begin(), k.nodes.end());
  call.nodes.insert(call.nodes.end(), {write_k, write_v});
  call.attributes = {{"D", length},          {"R", length},
                     {"Hkv", k.rope->ne[1]}, {"page", 1},
                     {"eps", k.eps},         {"interleaved", mode_of(*k.rope) == GGML_ROPE_TYPE_NORMAL}};
  const bool is_in_place = q.source->data == q.rope->data && ggml_is_contiguous(q.source);
  // Each row is a page.
  const auto cache = [&](const ggml_tensor* write) { return in_heads(view_of(*write, {1, 2, 0}), length); };
  call.operands = {{"q", q.source, view_of(*q.source, {2, 1, 0}), is_in_place},
                   {"k", k.source, view_of(*k.source, {2, 1, 0}), false},
                   {"v", write_v->src[0], in_heads(view_of(*write_v->src[0], {1, 0}), length), false},
                   {"slot_mapping", write_k->src[1], view_of(*write_k->src[1], {0}), false},
                   {"v_slot_mapping", write_v->src[1], view_of(*write_v->src[1], {0}), false},
                   {"k_cache", write_k, cache(write_k), true},
                   {"v_cache", write_v, cache(write_v), true}};
  if (!is_in_place) call.operands.push_back({"q_out", q.rope, view_of(*q.rope, {2, 1, 0}), true});
  call.read_flat("q_norm_weight", q.norm_weight);
  call.read_flat("k_norm_weight", k.norm_weight);
  return call;
}

}  // namespace

std::optional<Call> RopeCalls::of(ggml_tensor* node) {
  if (node->op != GGML_OP_SET_ROWS || node->src[0]->op != GGML_OP_VIEW) return {};
  ggml_tensor *view = node->src[0], *rope = view->src[0], *write_v = graph_.neighbour(node, 1);
  if (!turns_whole_heads(rope) || graph_.neighbour(node, -1) != rope ||
      graph_.sole_users(rope) != Nodes{view} || graph_.sole_users(view) != Nodes{node} ||
      !ggml_is_contiguous(view))
    return {};
  const int64_t values = rope->ne[0] * rope->ne[1], tokens = rope->ne[2];
  if (!writes_cache(node, values, tokens) || !writes_cache(write_v, values, tokens) ||
      node->type != write_v->type || node->ne[1] != write_v->ne[1])
    return {};
  const Turn k(graph_, rope);
  ggml_tensor* of_queries = graph_.neighbour(rope, -static_cast<int>(k.nodes.size()));
  if (!turns_whole_heads(of_queries) || !have_same_angles(*of_queries, *rope)) return {};
  const Turn q(graph_, of_queries);
  if (q.eps != k.eps || !q.has_f32_heads() || !k.has_f32_heads()) return {};

  Call call = insertion(q, k, node, write_v);
  if (!graph_.are_adjacent(call.nodes) || call.overwrites_its_inputs()) return {};
  auto table = std::ranges::find_if(tables_, [&](const Table& known) {
    return have_same_angles(*known.rope, *rope) && !graph_.is_written_between(rope->src[1], known.rope, rope);
  });
  if (table == tables_.end()) {
    table = tables_.insert(tables_.begin(), {rope, scratch_.take("cos_sin", QC_F32, {tokens, rope->ne[0]})});
    call.angles_of = rope;
  }
  table->rope = rope;
  call.scratch = {table->angles};
  return call;
}

Buffer make_unit_pairs(Device device) {
  std::vector<float> values(widest_head, 0);
  std::fill_n(values.begin(), widest_head / 2, 1);
  Buffer buffer = registry().allocate(device, values.size() * sizeof(float));
  buffer.write(values.data(), buffer.bytes());
  return buffer;
}

// Each token has one head, whose pairs lie half a head apart and are all (1, 0).
AngleNode::AngleNode(const ggml_tensor& rope, const Buffer& unit_pairs, void* table)
    : source_{}, node_(rope) {
  node_.ne[1] = 1;
  node_.nb[2] = node_.nb[1];
  node_.nb[3] = node_.nb[2] * node_.ne[2];
  node_.data = table;
  node_.src[0] = &source_;
  if (mode_of(rope) == GGML_ROPE_TYPE_NORMAL)
    ggml_set_op_params_i32(&node_, mode_parameter, GGML_ROPE_TYPE_NEOX);
  source_.type = GGML_TYPE_F32;
  source_.buffer = rope.buffer;
  std::ranges::copy(node_.ne, source_.ne);
  source_.nb[0] = sizeof(float);
  source_.data = static_cast<float*>(unit_pairs.data()) + (widest_head - rope.ne[0]) / 2;
}

}  // namespace qc::ggml
