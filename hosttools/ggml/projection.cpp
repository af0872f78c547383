#include "projection.hpp"

#include "weights.hpp"

namespace qc::ggml {
namespace {

constexpr int64_t most_experts = 1024;

bool is_f32_matrix(const ggml_tensor& tensor) { return tensor.type == GGML_TYPE_F32 && as_matrix(tensor); }

// We take x as bf16, which is more exact than the 8 bits that stock takes.
bool allows_bf16(const ggml_tensor& node) {
  const ggml_prec wanted = ggml_prec_get_src(&node, 1);
  return ggml_get_op_params_i32(&node, 1) == GGML_HINT_NONE &&
         (wanted == GGML_PREC_UNDEFINED || wanted > GGML_PREC_F16);
}

}  // namespace

bool holds_constants(const ggml_tensor* tensor, int64_t cols, int64_t rows) {
  return is_constant(*tensor) && tensor->type == GGML_TYPE_F32 && ggml_is_contiguous(tensor) &&
         tensor->ne[0] == cols && ggml_nrows(tensor) == rows;
}

bool is_product(const ggml_tensor& node) {
  if (node.op != GGML_OP_MUL_MAT && node.op != GGML_OP_MUL_MAT_ID && node.op != GGML_OP_GET_ROWS)
    return false;
  const ggml_tensor &weights = *node.src[0], &x = *node.src[1];
  if (format_of(weights) == nullptr || !is_f32_matrix(node)) return false;
  if (node.op == GGML_OP_GET_ROWS)
    return weights.ne[2] == 1 && x.type == GGML_TYPE_I32 && ggml_is_contiguous(&x);
  if (!is_f32_matrix(x) || !allows_bf16(node)) return false;
  if (node.op == GGML_OP_MUL_MAT) return weights.ne[2] == 1;
  const ggml_tensor& ids = *node.src[2];
  return weights.ne[2] <= most_experts && as_matrix(ids) && ids.ne[0] > 0 &&
         (x.ne[1] == 1 || x.ne[1] == ids.ne[0]);
}

bool is_router(const ggml_tensor& node) {
  if (node.op != GGML_OP_MUL_MAT || !is_f32_matrix(node)) return false;
  const ggml_tensor *weights = node.src[0], *x = node.src[1];
  return holds_constants(weights, weights->ne[0], weights->ne[1]) && weights->ne[1] <= 512 &&
         weights->ne[0] % 4 == 0 && x->type == GGML_TYPE_F32 && ggml_is_contiguous(x) &&
         ggml_get_op_params_i32(&node, 1) == GGML_HINT_NONE;
}

Projection::Projection(ggml_tensor* product)
    : weights(product->src[0]), x(product->src[1]), ids(product->src[2]), nodes{product} {}

Projection::Projection(const Graph& graph, ggml_tensor* product, bool takes_any_scale) : Projection(product) {
  const bool has_plane = format_of(*weights)->has_tensor_scale;
  if (has_plane || takes_any_scale) take_scale(graph);
  if (has_plane || scale == nullptr) take_bias(graph);
}

// For experts it is MUL(product, GET_ROWS(REPEAT(RESHAPE(scales)), ids)).
void Projection::take_scale(const Graph& graph) {
  ggml_tensor* scaled = graph.sole_user(result(), GGML_OP_MUL);
  if (scaled == nullptr || scaled->src[0] != result()) return;
  ggml_tensor* factor = scaled->src[1];
  if (ids == nullptr) {
    if (!holds_constants(factor, 1, 1)) return;
    scale = factor;
    return nodes.push_back(scaled);
  }
  if (factor->op != GGML_OP_GET_ROWS || factor->src[1] != ids ||
      graph.sole_user(factor, GGML_OP_MUL) != scaled)
    return;
  ggml_tensor* repeated = factor->src[0];
  if (repeated->op != GGML_OP_REPEAT || graph.sole_user(repeated, GGML_OP_GET_ROWS) != factor) return;
  const ggml_tensor* column = repeated->src[0];
  const int64_t experts = weights->ne[2];
  if (column->op != GGML_OP_RESHAPE || column->ne[1] != experts || repeated->ne[0] != 1 ||
      !holds_constants(column->src[0], experts, 1))
    return;
  scale = column->src[0];
  nodes.insert(nodes.end(), {repeated, factor, scaled});
}

void Projection::take_bias(const Graph& graph) {
  ggml_tensor* added = graph.sole_user(result(), ids != nullptr ? GGML_OP_ADD_ID : GGML_OP_ADD);
  if (added == nullptr || added->src[0] != result() || added->src[2] != ids ||
      !holds_constants(added->src[1], weights->ne[1], weights->ne[2]))
    return;
  bias = added->src[1];
  nodes.push_back(added);
}

bool Projection::pairs_with(const Projection& other) const {
  return x == other.x && ids == other.ids && weights->type == other.weights->type &&
         ggml_are_same_shape(weights, other.weights) && (bias == nullptr) == (other.bias == nullptr);
}

void Projection::add_to(Call& call, const char* weights_name, const char* bias_name) const {
  call.nodes.insert(call.nodes.end(), nodes.begin(), nodes.end());
  const bool has_plane = format_of(*weights)->has_tensor_scale;
  call.weights.push_back({weights_name, weights, has_plane ? scale : nullptr});
  if (!has_plane) call.read_flat("expert_scale", scale);
  ids != nullptr ? call.read(bias_name, bias) : call.read_flat(bias_name, bias);
}

}  // namespace qc::ggml
