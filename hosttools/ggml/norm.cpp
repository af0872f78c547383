#include "norm.hpp"

#include "projection.hpp"

namespace qc::ggml {

std::optional<Call> norm_call(const Graph& graph, ggml_tensor* node, bool with_sum) {
  if (node->op != GGML_OP_RMS_NORM || node->view_src != nullptr) return {};
  ggml_tensor *scaled = graph.sole_user(node, GGML_OP_MUL), *input = node->src[0];
  const auto fits = [&](const ggml_tensor* term) {
    return term->type == GGML_TYPE_F32 && ggml_are_same_shape(term, node) && as_matrix(*term);
  };
  if (scaled == nullptr || scaled->src[0] != node || !holds_constants(scaled->src[1], node->ne[0], 1) ||
      !fits(input))
    return {};
  Call call{"rms_norm", nullptr, 0, {node, scaled}};
  if (with_sum) {
    if (input->op != GGML_OP_ADD || !fits(input->src[0]) || !fits(input->src[1])) return {};
    call.nodes.insert(call.nodes.begin(), input);
    call.read("residual", input->src[1]);
    if (graph.sole_user(input, GGML_OP_RMS_NORM) != node || input->view_src != nullptr)
      call.write("residual_out", input);
  }
  call.attributes = {{"D", node->ne[0]}, {"eps", ggml_get_op_params_f32(node, 0)}};
  call.read("x", with_sum ? input->src[0] : input);
  call.read_flat("weight", scaled->src[1]);
  call.write("y", scaled);
  return call;
}

}  // namespace qc::ggml
