// moe_layer and moe_experts: route, dispatch, two products and the weighted sum, each planned through the
// registry. So the experts may be in any plugin's format. A few tokens need only the routing and two
// products.
#include "dispatch.hpp"
#include "operations.hpp"

namespace qc::moe {
namespace {

constexpr int64_t most_unsorted_tokens = 32;

bool is_merged(const Planning& planning) { return std::string_view(planning.raw().operation) == "moe_layer"; }

std::pair<SubPlan, SubPlan> plan_choices(const Planning& planning, int64_t tokens) {
  const auto given = [&](const char* name) { return Arg(planning.value(name)); };
  const qc_dtype between = between_dtype(planning);
  const Arg bias_dtype = renamed(given("dtype"), "bias_dtype"), choices{"k", planned_sizes(planning).k};
  return {{planning,
           "moe_choices_qglu",
           {given("format"),
            {"merged", is_merged(planning)},
            given("dtype"),
            dtype_arg("y_dtype", between),
            bias_dtype,
            given("activations"),
            {"T", tokens},
            choices,
            given("I"),
            given("K"),
            given("mode"),
            given("alpha"),
            given("limit")}},
          {planning,
           "moe_choices_qgemm",
           {renamed(given("down_format"), "format"),
            {"follows_qglu", true},
            dtype_arg("dtype", between),
            renamed(given("dtype"), "y_dtype"),
            bias_dtype,
            given("activations"),
            {"T", tokens},
            choices,
            renamed(given("K"), "N"),
            renamed(given("I"), "K")}}};
}

class Layer {
 public:
  static int64_t rows_serve(const Planning& planning) { return planned_sizes(planning).k; }

  // Up to here, fewer than a quarter of the choices are expected to repeat an expert.
  static int64_t unsorted_tokens(const Planning& planning) {
    if (planning.text("activations") == "int8") return 0;
    try {
      plan_choices(planning, 1);
    } catch (const Error& error) {
      if (error.status() != QC_NOT_IMPLEMENTED) throw;
      return 0;  // A format need not have those products.
    }
    const Sizes sizes = planned_sizes(planning);
    return clamped<int64_t>(sizes.experts / (2 * sizes.k), 1, most_unsorted_tokens);
  }

  Layer(const Planning& planning, Dispatch dispatch)
      : dispatch_(std::move(dispatch)),
        device_(planning.raw().device),
        inner_(planning.extent("I")),
        is_merged_(is_merged(planning)),
        x_(planning.slot("x")),
        ids_(planning.slot("ids")),
        weights_(planning.slot("weights")),
        w_up_(planning.slot("w_up")),
        bias_up_(planning.slot("bias_up")),
        w_down_(planning.slot("w_down")),
        bias_down_(planning.slot("bias_down")),
        expert_scale_(planning.slot("expert_scale")),
        out_(planning.slot("out")) {
    if (is_merged_) {
      plan_routing(planning);
    } else {
      w_gate_ = planning.slot("w_gate");
      bias_gate_ = planning.slot("bias_gate");
    }
    if (dispatch_.keeps_order()) {
      std::tie(up_, down_) = plan_choices(planning, dispatch_.bounds().tokens);
    } else {
      plan_products(planning);
    }
  }

  [[nodiscard]] uint64_t workspace_bytes() const {
    return take(nullptr, dispatch_.bounds().tokens).bytes +
           larger(up_.workspace_bytes(), down_.workspace_bytes());
  }

  void run(const Call& call, int64_t tokens) const {
    Between between = take(call.launch().workspace, tokens);
    const bool routes = is_merged_ && call.tensor(logits_) != nullptr;
    const qc_tensor& ids = routes ? between.ids : *call.tensor(ids_);
    const Arg weights = routes ? Arg("weights", between.weights) : Arg(call[weights_]);
    run_all(
        [&] {
          if (routes)
            route_.run(call, between.bytes,
                       {call[logits_],
                        renamed(call[router_bias_], "bias"),
                        call[shared_logit_],
                        {"ids", ids},
                        weights});
        },
        [&] {
          dispatch_.keeps_order() ? run_unsorted(call, between, ids, weights)
                                  : run_sorted(call, between, ids, weights);
        });
  }

 private:
  struct Between {
    Dispatch::Rows rows;
    Tensor ids, weights, gated;
    uint64_t bytes;
  };

  [[nodiscard]] Between take(void* workspace, int64_t tokens) const {
    const Sizes sizes = dispatch_.sizes(tokens);
    Scratch scratch(workspace, device_);
    return {dispatch_.take_rows(scratch, dispatch_.keeps_order() ? 0 : tokens),
            scratch.take(QC_I32, {tokens, sizes.k}), scratch.take(QC_F32, {tokens, sizes.k}),
            scratch.take(dispatch_.between_dtype(), {sizes.rows(), inner_}), scratch.bytes()};
  }

  void plan_routing(const Planning& planning) {
    const auto given = [&](const char* name) { return Arg(planning.value(name)); };
    logits_ = planning.slot("logits");
    router_bias_ = planning.slot("router_bias");
    shared_logit_ = planning.slot("shared_logit");
    route_ = SubPlan(
        planning, "moe_route_topk",
        {renamed(given("router_dtype"), "dtype"), given("E"), given("k"), given("shared"), given("scoring"),
         given("renormalize"), given("scale"), given("groups"), given("top_groups"), given("group_score")});
  }

  void plan_products(const Planning& planning) {
    const auto given = [&](const char* name) { return Arg(planning.value(name)); };
    const qc_dtype between = dispatch_.between_dtype();
    const Arg rows{"C", dispatch_.bounds().rows()}, block{"block", dispatch_.bounds().block};
    const Arg bias_dtype = renamed(given("dtype"), "bias_dtype");
    up_ = SubPlan(planning, is_merged_ ? "moe_grouped_qswiglu" : "moe_grouped_qgate_up",
                  {given("format"), dtype_arg("dtype", between), bias_dtype, given("activations"), rows,
                   given("I"), given("K"), block, given("mode"), given("alpha"), given("limit")});
    down_ = SubPlan(planning, "moe_grouped_qgemm",
                    {renamed(given("down_format"), "format"), dtype_arg("dtype", between), bias_dtype,
                     given("activations"), rows, renamed(given("K"), "N"), renamed(given("I"), "K"), block});
    sum_ = SubPlan(
        planning, "moe_unpermute_weighted_reduce",
        {dtype_arg("dtype", between), renamed(given("dtype"), "out_dtype"), {"k", dispatch_.bounds().k}});
  }

  void run_unsorted(const Call& call, const Between& between, const qc_tensor& ids,
                    const Arg& weights) const {
    const Arg chosen{"ids", ids}, y{"y", between.gated};
    const qc_weights* w_down = call.weights(w_down_);
    run_all(
        [&] {
          if (is_merged_)
            return up_.run(call, between.bytes, {call[x_], chosen, y, call[w_up_], call[bias_up_]}, w_down);
          up_.run(call, between.bytes,
                  {call[x_], chosen, y, call[w_gate_], call[bias_gate_], call[w_up_], call[bias_up_]},
                  w_down);
        },
        [&] {
          down_.run(call, between.bytes,
                    {{"xs", between.gated},
                     chosen,
                     weights,
                     renamed(call[w_down_], "w"),
                     renamed(call[bias_down_], "bias"),
                     call[expert_scale_],
                     renamed(call[out_], "y")},
                    call.launch().next_weights);
        });
  }

  void run_sorted(const Call& call, Between& between, const qc_tensor& ids, const Arg& weights) const {
    const Tensor results = between.rows.xs;  // The rows are not needed by then.
    const uint64_t used = between.bytes;
    run_all([&] { dispatch_.run(call, used, *call.tensor(x_), ids, between.rows); },
            [&] { multiply_up(call, between); },
            [&] {
              down_.run(call, used,
                        {{"xs", between.gated},
                         renamed(call[w_down_], "w"),
                         {"block_expert", between.rows.block_expert},
                         renamed(call[bias_down_], "bias"),
                         {"y", results}});
            },
            [&] {
              sum_.run(call, used,
                       {{"y", results},
                        {"inverse", between.rows.inverse},
                        weights,
                        {"ids", call.tensor(expert_scale_) != nullptr ? &ids : nullptr},
                        call[expert_scale_],
                        call[out_]});
            });
  }

  void multiply_up(const Call& call, const Between& between) const {
    const Arg xs{"xs", between.rows.xs}, experts{"block_expert", between.rows.block_expert},
        y{"y", between.gated};
    if (is_merged_)
      return up_.run(call, between.bytes,
                     {xs, experts, y, renamed(call[w_up_], "w"), renamed(call[bias_up_], "bias")});
    up_.run(call, between.bytes,
            {xs, experts, y, call[w_gate_], call[bias_gate_], call[w_up_], call[bias_up_]});
  }

  Dispatch dispatch_;
  Device device_;
  int64_t inner_;
  bool is_merged_;  // moe_layer, which may route too
  Slot x_, ids_, weights_, w_up_, bias_up_, w_down_, bias_down_, expert_scale_, out_;
  Slot logits_, router_bias_, shared_logit_, w_gate_, bias_gate_;
  SubPlan route_, up_, down_, sum_;
};

}  // namespace

void add_layers(Plugin& plugin, int32_t device) {
  for (const char* operation : {"moe_layer", "moe_experts"})
    plugin.add<ByBlockSize<Layer>>(operation, device);
}

}  // namespace qc::moe
