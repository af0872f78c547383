#include "norm.hpp"

#include <map>

#include "projection.hpp"

namespace qc::ggml {
namespace {

// Empty unless the product is all that reads the norm's result.
std::optional<Call> normed_product(const Graph& graph, const Call& norm, const Call& product) {
  static const std::map<std::string_view, const char*> names{
      {"x", "x"}, {"weight", "norm_weight"}, {"residual", "x_residual"}, {"residual_out", "x_sum"}};
  const Nodes& users = graph.sole_users(norm.nodes.back());
  const auto is_member = [&](const ggml_tensor* node) {
    return std::ranges::count(product.nodes, node) != 0;
  };
  const auto is_residual = [](const Call::Operand& each) {
    return std::string_view(each.name) == "residual";
  };
  if (!std::string_view(product.operation).starts_with("qgemm") || users.empty() ||
      !std::ranges::all_of(users, is_member) || std::ranges::any_of(product.operands, is_residual))
    return {};
  Call call = product;
  std::erase_if(call.operands, [](const Call::Operand& each) { return std::string_view(each.name) == "x"; });
  for (Call::Operand operand : norm.operands) {
    if (!names.contains(operand.name)) continue;
    operand.name = names.at(operand.name);
    call.operands.push_back(operand);
  }
  call.nodes.insert(call.nodes.begin(), norm.nodes.begin(), norm.nodes.end());
  call.attributes.insert(call.attributes.end(), {{"norm", "rms"}, norm.attributes.back()});
  return call;
}

// Empty if no router follows, or it has too many logits.
std::optional<Call> normed_router(const Graph& graph, const Call& norm) {
  ggml_tensor* router = graph.neighbour(norm.nodes.back(), 1);
  if (router == nullptr || !is_router(*router) || router->src[1] != norm.nodes.back() ||
      (graph.purpose() == Purpose::run && ggml_nelements(router) > most_fused_logits))
    return {};
  Call call = norm;
  call.operation = "rms_norm_linear";
  call.nodes.push_back(router);
  call.attributes.emplace_back("N", router->ne[0]);
  call.read("w", router->src[0]);
  call.write("projected", router);
  return call;
}

}  // namespace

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

void fold_norms(const Graph& graph, const IsOurs& is_ours, std::vector<Call>& calls) {
  std::unordered_map<const ggml_tensor*, Call*> call_of;
  for (Call& call : calls) {
    for (const ggml_tensor* node : call.nodes) call_of[node] = &call;
  }
  for (Call& norm : calls) {
    if (std::string_view(norm.operation) != "rms_norm") continue;
    const ggml_tensor* next = graph.neighbour(norm.nodes.back(), 1);
    Call* product = call_of.contains(next) ? call_of.at(next) : nullptr;
    std::optional<Call> both =
        product != nullptr ? normed_product(graph, norm, *product) : normed_router(graph, norm);
    if (!both || (product == nullptr && !is_ours(*next))) continue;
    if (graph.purpose() == Purpose::run && both->overwrites_its_inputs()) continue;
    norm = std::move(*both);
    if (product != nullptr) product->operation = "";
  }
  std::erase_if(calls, [](const Call& call) { return *call.operation == 0; });
}

}  // namespace qc::ggml
