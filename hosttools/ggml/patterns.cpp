#include "patterns.hpp"

#include <unordered_set>

#include "attention.hpp"
#include "norm.hpp"
#include "projection.hpp"
#include "rope.hpp"
#include "rope_attention.hpp"

namespace qc::ggml {
namespace {

// With more, another kernel adds the residual: a product's epilogue would wait for each row of it.
constexpr int64_t most_tokens_with_residual = 32;

constexpr const char* weights_names[] = {"w0", "w1", "w2"};
constexpr const char* bias_names[] = {"bias0", "bias1", "bias2"};
constexpr const char* result_names[] = {"y0", "y1", "y2"};

const char* mode_of(const ggml_tensor& glu) {
  switch (ggml_get_glu_op(&glu)) {
    case GGML_GLU_OP_REGLU:
      return "reglu";
    case GGML_GLU_OP_GEGLU:
      return "geglu";
    case GGML_GLU_OP_SWIGLU:
      return "swiglu";
    case GGML_GLU_OP_SWIGLU_OAI:
      return "swiglu_oai";
    case GGML_GLU_OP_GEGLU_ERF:
      return "geglu_erf";
    case GGML_GLU_OP_GEGLU_QUICK:
      return "geglu_quick";
    case GGML_GLU_OP_SWIGLU_CLAMP:
      return "swiglu_clamp";
    default:
      return nullptr;
  }
}

// Whether it has `cols` columns of each of the tensor's rows, `first` values on. With `rows_apart` above 1 it
// has one in so many rows.
bool is_slice(const ggml_tensor& view, const ggml_tensor& of, int64_t first, int64_t cols,
              int64_t rows_apart = 1) {
  const std::optional<Tensor> slice = as_matrix(view);
  return view.op == GGML_OP_VIEW && view.view_offs == first * sizeof(float) && slice &&
         slice->shape[1] == cols && slice->shape[0] * rows_apart == ggml_nrows(&of) &&
         (slice->shape[0] <= 1 || slice->strides[0] == rows_apart * of.ne[0]);
}

Call call_on(const Projection& projection, const char* operation) {
  const bool has_experts = projection.ids != nullptr;
  Call call{operation, has_experts ? "T" : "M", ggml_nrows(has_experts ? projection.ids : projection.x)};
  call.is_product = true;
  call.read("x", projection.x);
  call.read("ids", projection.ids);
  return call;
}

// A GLU of one projection's two halves, or of two projections.
struct GatedUnit {
  Projection gate;
  std::optional<Projection> up;
  ggml_tensor* glu;

  [[nodiscard]] Call call(const char* merged_operation, const char* split_operation) const {
    Call call = call_on(gate, up ? split_operation : merged_operation);
    if (up) {
      gate.add_to(call, "w_gate", "bias_gate");
      up->add_to(call, "w_up", "bias_up");
    } else {
      gate.ids != nullptr ? gate.add_to(call, "w_up", "bias_up") : gate.add_to(call, "w", "bias");
    }
    call.nodes.push_back(glu);
    const std::string_view mode = mode_of(*glu);
    call.attributes.emplace_back("mode", mode.data());
    if (mode == "swiglu_oai") call.attributes.emplace_back("alpha", ggml_get_op_params_f32(glu, 2));
    if (mode.starts_with("swiglu_")) call.attributes.emplace_back("limit", ggml_get_op_params_f32(glu, 3));
    return call;
  }
};

class Matcher {
 public:
  Matcher(const Graph& graph, const IsOurs& is_ours) : graph_(graph), is_ours_(is_ours) {}

  std::vector<Call> find_all() {
    for (ggml_tensor* node : graph_.working()) {
      if (!is_free(node)) continue;
      if (node->op == GGML_OP_GET_ROWS) {
        accept(lookup(node));
        continue;
      }
      const Projection first(graph_, node);
      const bool is_fused = first.ids != nullptr
                                ? accept(expert_layer(first))
                                : accept(gated_product(first)) || accept(with_residual(first)) ||
                                      accept(siblings(first), graph_.purpose() == Purpose::arrange);
      if (!is_fused && !accept(product(first))) accept(product(Projection(node)));
    }
    if (graph_.purpose() == Purpose::run) find_between_products();
    if (graph_.purpose() == Purpose::arrange || graph_.is_whole_split()) {
      for (ggml_tensor* node : graph_.working()) {
        if (node->op == GGML_OP_RMS_NORM && !accept(norm(node, true))) accept(norm(node, false));
      }
      narrow_activations();
      fold_norms(graph_, is_ours_, calls_);
    }
    return std::move(calls_);
  }

 private:
  [[nodiscard]] bool is_free(const ggml_tensor* node) const {
    return !covered_.contains(node) && is_product(*node) && is_ours_(*node);
  }

  bool accept(std::optional<Call> call, bool may_lie_apart = false) {
    if (!call || (!may_lie_apart && !graph_.are_adjacent(call->nodes))) return false;
    if (graph_.purpose() == Purpose::run && call->overwrites_its_inputs()) return false;
    covered_.insert(call->nodes.begin(), call->nodes.end());
    calls_.push_back(std::move(*call));
    return true;
  }

  static Call lookup(ggml_tensor* node) {
    Call call{"quantized_embedding", nullptr, 0, {node}};
    call.weights.push_back({"table", node->src[0], nullptr});
    call.read_flat("ids", node->src[1]);
    call.write("out", node);
    return call;
  }

  static Call product(const Projection& projection) {
    Call call = call_on(projection, projection.ids != nullptr ? "moe_qgemm" : "qgemm");
    if (projection.ids != nullptr) call.attributes.emplace_back("x_per_choice", projection.x->ne[1] > 1);
    projection.add_to(call, "w", "bias");
    call.write("y", projection.result());
    return call;
  }

  [[nodiscard]] std::optional<Call> with_residual(const Projection& projection) const {
    ggml_tensor* sum = graph_.sole_user(projection.result(), GGML_OP_ADD);
    if (sum == nullptr || sum->type != GGML_TYPE_F32) return {};
    ggml_tensor* residual = sum->src[sum->src[0] == projection.result() ? 1 : 0];
    if (!ggml_are_same_shape(residual, projection.result()) || residual->type != GGML_TYPE_F32 ||
        !as_matrix(*residual))
      return {};
    if (std::ranges::any_of(graph_.users(sum),
                            [&](ggml_tensor* user) { return norm(user, true).has_value(); }))
      return {};
    if (graph_.purpose() == Purpose::run && ggml_nrows(sum) > most_tokens_with_residual) return {};
    Call call = call_on(projection, "qgemm");
    projection.add_to(call, "w", "bias");
    call.nodes.push_back(sum);
    call.read("residual", residual);
    call.write("y", sum);
    return call;
  }

  // Such as Q, K and V.
  [[nodiscard]] std::optional<Call> siblings(const Projection& first) const {
    std::vector<Projection> all{first};
    Nodes nodes = first.nodes;
    for (ggml_tensor* node : graph_.users(first.x)) {
      if (all.size() == std::size(weights_names)) break;
      if (node == first.nodes[0] || node->op != GGML_OP_MUL_MAT || node->src[1] != first.x || !is_free(node))
        continue;
      const Projection next(graph_, node);
      if (gated_unit(next) || graph_.is_written_between(first.x, first.nodes[0], node)) continue;
      nodes.insert(nodes.end(), next.nodes.begin(), next.nodes.end());
      if (graph_.purpose() == Purpose::run && !graph_.are_adjacent(nodes)) break;
      all.push_back(next);
    }
    if (all.size() == 1) return {};
    Call call = call_on(first, "qgemm_multi");
    for (size_t i = 0; i < all.size(); ++i) {
      all[i].add_to(call, weights_names[i], bias_names[i]);
      call.write(result_names[i], all[i].result());
    }
    return call;
  }

  // The GLU that takes the two halves of each row as views.
  [[nodiscard]] ggml_tensor* glu_of_halves(const ggml_tensor* whole) const {
    const Nodes& halves = graph_.sole_users(whole);
    ggml_tensor* glu = halves.size() == 2 ? graph_.sole_user(halves[0], GGML_OP_GLU) : nullptr;
    const int64_t half = whole->ne[0] / 2;
    return glu != nullptr && glu == graph_.sole_user(halves[1], GGML_OP_GLU) && whole->ne[0] % 2 == 0 &&
                   is_slice(*glu->src[0], *whole, 0, half) && is_slice(*glu->src[1], *whole, half, half)
               ? glu
               : nullptr;
  }

  [[nodiscard]] std::optional<GatedUnit> gated_unit(const Projection& one) const {
    ggml_tensor* const of_halves = glu_of_halves(one.result());
    ggml_tensor* const glu = of_halves != nullptr ? of_halves : graph_.sole_user(one.result(), GGML_OP_GLU);
    if (glu == nullptr || mode_of(*glu) == nullptr || ggml_get_op_params_i32(glu, 1) != 0) return {};
    if (of_halves != nullptr || glu->src[1] == nullptr) return GatedUnit{one, {}, glu};
    const bool is_gate = glu->src[0] == one.result();
    ggml_tensor* const partner = glu->src[is_gate ? 1 : 0];
    ggml_tensor* origin = partner;
    while (origin->op == GGML_OP_ADD || origin->op == GGML_OP_ADD_ID || origin->op == GGML_OP_MUL)
      origin = origin->src[0];
    if (origin->op != one.nodes[0]->op || !is_free(origin)) return {};
    const Projection other(graph_, origin);
    if (other.result() != partner || graph_.sole_user(partner, GGML_OP_GLU) != glu || !one.pairs_with(other))
      return {};
    return is_gate ? GatedUnit{one, other, glu} : GatedUnit{other, one, glu};
  }

  [[nodiscard]] std::optional<Call> gated_product(const Projection& first) const {
    const std::optional<GatedUnit> unit = gated_unit(first);
    if (!unit) return {};
    Call call = unit->call("qgemm_glu", "qgemm_gate_up");
    call.write("y", unit->glu);
    return call;
  }

  // The nodes that add up a token's choices, of which the last has the sum. Empty if they do anything else.
  [[nodiscard]] Nodes sum_over_choices(const ggml_tensor* weighted) const {
    const Nodes& views = graph_.sole_users(weighted);
    const int64_t cols = weighted->ne[0], choices = weighted->ne[1];
    if (std::ssize(views) != choices) return {};
    Nodes sums;
    for (int64_t choice = 0; choice < choices; ++choice) {
      if (!is_slice(*views[choice], *weighted, choice * cols, cols, choices)) return {};
      if (choice == 0 && choices > 1) continue;
      const ggml_op operation = choices > 1 ? GGML_OP_ADD : GGML_OP_CONT;
      ggml_tensor* sum = graph_.sole_user(views[choice], operation);
      if (sum == nullptr || sum != graph_.sole_user(sums.empty() ? views[0] : sums.back(), operation) ||
          !ggml_are_same_shape(sum, views[choice]))
        return {};
      sums.push_back(sum);
    }
    return sums;
  }

  [[nodiscard]] std::optional<Call> expert_layer(const Projection& first) const {
    const std::optional<GatedUnit> unit = first.x->ne[1] == 1 ? gated_unit(first) : std::nullopt;
    ggml_tensor* second = unit ? graph_.sole_user(unit->glu, GGML_OP_MUL_MAT_ID) : nullptr;
    if (second == nullptr || !is_free(second) || second->src[1] != unit->glu || second->src[2] != first.ids)
      return {};
    const Projection down(graph_, second, true);
    ggml_tensor* weighted = graph_.sole_user(down.result(), GGML_OP_MUL);
    if (weighted == nullptr || weighted->src[0] != down.result() || weighted->ne[0] != first.x->ne[0] ||
        down.weights->ne[2] != first.weights->ne[2] || first.ids->ne[0] > first.weights->ne[2])
      return {};
    ggml_tensor* weights = weighted->src[1];
    const Nodes sums = sum_over_choices(weighted);
    if (sums.empty() || weights->type != GGML_TYPE_F32 || !ggml_is_contiguous(weights) ||
        weights->ne[0] != 1 || ggml_nelements(weights) != ggml_nelements(first.ids))
      return {};
    Call call = unit->call("moe_layer", "moe_experts");
    down.add_to(call, "w_down", "bias_down");
    call.nodes.push_back(weighted);
    call.nodes.insert(call.nodes.end(), sums.begin(), sums.end());
    call.operands.push_back(
        {"weights", weights, {weights->data, QC_F32, {call.tokens, first.ids->ne[0]}}, false});
    call.write("out", sums.back());
    return call;
  }

  // These need no arranging, so whether they are ours may depend on the batch.
  void find_between_products() {
    Scratch scratch;
    AttentionCalls attention(graph_, scratch);
    RopeCalls ropes(graph_, scratch);
    for (ggml_tensor* node : graph_.working()) {
      if (graph_.is_whole_split()) accept(ropes.of(node));
      // For so many tokens stock uses only a few SMs.
      const bool is_slow =
          ggml_nrows(node) >= 4 && ggml_nrows(node) <= 16 && ggml_nelements(node) > most_fused_logits;
      if (is_slow && is_router(*node) && is_ours_(*node)) accept(router(node));
      if (!is_attention(*node) || !is_ours_(*node)) continue;
      for (Call& call : attention.of(node)) calls_.push_back(std::move(call));
    }
    join_rope_and_attention(graph_, calls_);
  }

  static Call router(ggml_tensor* node) {
    ggml_tensor* weights = node->src[0];
    Call call{"dense_gemm", "M", ggml_nrows(node), {node}, {{"N", weights->ne[1]}, {"K", weights->ne[0]}}};
    call.read("a", node->src[1]);
    call.read("b", weights);
    Tensor& transposed = call.operands.back().view;
    std::swap(transposed.shape[0], transposed.shape[1]);
    std::swap(transposed.strides[0], transposed.strides[1]);
    call.write("y", node);
    return call;
  }

  [[nodiscard]] bool feeds_a_product(const ggml_tensor* tensor) const {
    return std::ranges::any_of(graph_.users(tensor), [&](const ggml_tensor* user) {
      return user->op == GGML_OP_RESHAPE ? feeds_a_product(user) : is_product(*user) && is_ours_(*user);
    });
  }

  // The tensor, or its reshaped form, if nothing reads that but our dense products. Otherwise null.
  [[nodiscard]] const ggml_tensor* as_products_input(const ggml_tensor* tensor) const {
    const Nodes& users = graph_.sole_users(tensor);
    if (users.size() == 1 && users[0]->op == GGML_OP_RESHAPE) return as_products_input(users[0]);
    const auto is_ours = [&](const ggml_tensor* user) {
      return user->op == GGML_OP_MUL_MAT && is_product(*user) && covered_.contains(user);
    };
    return !users.empty() && std::ranges::all_of(users, is_ours) ? tensor : nullptr;
  }

  // With neither a sum to add nor a result to narrow, stock's is as good.
  [[nodiscard]] std::optional<Call> norm(ggml_tensor* node, bool with_sum) const {
    std::optional<Call> call = norm_call(graph_, node, with_sum);
    if (!call || covered_.contains(call->nodes.front())) return {};
    const ggml_tensor* result = call->nodes.back();
    if (as_products_input(result) == nullptr)
      return with_sum && feeds_a_product(result) ? call : std::nullopt;
    call->find("y")->view.dtype = QC_BF16;
    return call;
  }

  // What only our products read is left as bf16, in the first half of its memory.
  void narrow_activations() {
    std::unordered_set<const ggml_tensor*> narrowed;
    for (Call& call : calls_) {
      Call::Operand* result = call.find(call.find("o") != nullptr ? "o" : "y");
      if (result == nullptr || std::string_view(call.operation) == "rope_decode_attention") continue;
      const ggml_op operation = result->source->op;
      const bool may_be =
          operation == GGML_OP_GLU || operation == GGML_OP_FLASH_ATTN_EXT || result->view.dtype == QC_BF16;
      if (const ggml_tensor* input = may_be ? as_products_input(result->source) : nullptr) {
        result->view.dtype = QC_BF16;
        narrowed.insert(input);
      }
    }
    for (Call& call : calls_) {
      if (Call::Operand* x = call.find("x"); x != nullptr && narrowed.contains(x->source))
        x->view.dtype = QC_BF16;
    }
  }

  const Graph& graph_;
  const IsOurs& is_ours_;
  std::unordered_set<const ggml_tensor*> covered_;
  std::vector<Call> calls_;
};

}  // namespace

std::vector<Call> find_calls(const Graph& graph, const IsOurs& is_ours) {
  return Matcher(graph, is_ours).find_all();
}

}  // namespace qc::ggml
