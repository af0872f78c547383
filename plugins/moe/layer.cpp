// moe_layer and moe_experts: route, dispatch, two products and the weighted sum, each planned through the
// registry. So the experts may be in any plugin's format.
#include "dispatch.hpp"
#include "operations.hpp"

namespace qc::moe {
namespace {

class Layer {
 public:
  static int64_t rows_serve(const Planning& planning) { return planning.extent("k"); }

  Layer(const Planning& planning, Dispatch dispatch)
      : dispatch_(std::move(dispatch)),
        device_(planning.raw().device),
        inner_(planning.extent("I")),
        is_merged_(std::string_view(planning.raw().operation) == "moe_layer"),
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
    plan_products(planning);
  }

  [[nodiscard]] uint64_t workspace_bytes() const {
    return take(nullptr, dispatch_.bounds().tokens).bytes +
           larger(up_.workspace_bytes(), down_.workspace_bytes());
  }

  void run(const Call& call, int64_t tokens) const {
    Between between = take(call.launch().workspace, tokens);
    const Tensor results = between.rows.xs;  // The rows are not needed by then.
    const bool routes = is_merged_ && call.tensor(logits_) != nullptr;
    const qc_tensor& ids = routes ? between.ids : *call.tensor(ids_);
    const Arg weights = routes ? Arg("weights", between.weights) : Arg(call[weights_]);
    // Otherwise the inverse, or the router, has dealt with negative ids.
    const bool sum_needs_ids = (dispatch_.keeps_order() && !routes) || call.tensor(expert_scale_) != nullptr;
    const uint64_t used = between.bytes;
    run_all(
        [&] {
          if (routes)
            route_.run(call, used,
                       {call[logits_], renamed(call[router_bias_], "bias"), {"ids", ids}, weights});
        },
        [&] { dispatch_.run(call, used, *call.tensor(x_), ids, between.rows); },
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
                    {"inverse", dispatch_.keeps_order() ? nullptr : &between.rows.inverse},
                    weights,
                    {"ids", sum_needs_ids ? &ids : nullptr},
                    call[expert_scale_],
                    call[out_]});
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
    return {dispatch_.take_rows(scratch, tokens), scratch.take(QC_I32, {tokens, sizes.k}),
            scratch.take(QC_F32, {tokens, sizes.k}),
            scratch.take(dispatch_.between_dtype(), {sizes.rows(), inner_}), scratch.bytes()};
  }

  void plan_routing(const Planning& planning) {
    const auto given = [&](const char* name) { return Arg(planning.value(name)); };
    logits_ = planning.slot("logits");
    router_bias_ = planning.slot("router_bias");
    route_ = SubPlan(
        planning, "moe_route_topk",
        {renamed(given("router_dtype"), "dtype"), given("E"), given("k"), given("scoring"),
         given("renormalize"), given("scale"), given("groups"), given("top_groups"), given("group_score")});
  }

  void plan_products(const Planning& planning) {
    const auto given = [&](const char* name) { return Arg(planning.value(name)); };
    const qc_dtype between = dispatch_.between_dtype();
    const Arg rows{"C", dispatch_.bounds().rows()}, block{"block", dispatch_.bounds().block};
    const Arg bias_dtype = renamed(given("dtype"), "bias_dtype");
    up_ = SubPlan(planning, is_merged_ ? "moe_grouped_qswiglu" : "moe_grouped_qgate_up",
                  {given("format"), dtype_arg("dtype", dispatch_.rows_dtype()), dtype_arg("y_dtype", between),
                   bias_dtype, given("activations"), rows, given("I"), given("K"), block, given("mode"),
                   given("alpha"), given("limit")});
    down_ = SubPlan(planning, "moe_grouped_qgemm",
                    {renamed(given("down_format"), "format"), dtype_arg("dtype", between), bias_dtype,
                     given("activations"), rows, renamed(given("K"), "N"), renamed(given("I"), "K"), block});
    sum_ = SubPlan(planning, "moe_unpermute_weighted_reduce",
                   {dtype_arg("dtype", between), renamed(given("dtype"), "out_dtype"), given("k")});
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
  Slot logits_, router_bias_, w_gate_, bias_gate_;
  SubPlan route_, up_, down_, sum_;
};

}  // namespace

void add_layers(Plugin& plugin, int32_t device) {
  for (const char* operation : {"moe_layer", "moe_experts"})
    plugin.add<ByBlockSize<Layer>>(operation, device);
}

}  // namespace qc::moe
