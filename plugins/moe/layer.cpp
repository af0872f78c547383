// moe_layer: route, align, gather, two products and finalize, each planned through the registry. So the
// experts may be in any plugin's format.
#include <kernels/common/sub_plan.hpp>

#include "operations.hpp"

namespace qc::moe {
namespace {

struct Sizes {
  int64_t tokens, k, experts, hidden, inner;

  [[nodiscard]] int64_t assignments() const { return tokens * k; }
  [[nodiscard]] int64_t listed(int block) const {
    return round_up<int64_t>(assignments() + experts * (block - 1), block);
  }

  // Fewer than are listed, when some experts must be idle.
  [[nodiscard]] int64_t rows(int block) const {
    return (assignments() + smaller(experts, assignments()) * (block - 1)) / block * block;
  }
};

// The steps for runs of up to that many tokens.
struct Steps {
  int64_t tokens;
  int block;
  SubPlan align, gather, up, down;
};

// The tensors between the steps.
class Between {
 public:
  Between(void* workspace, Device device, qc_dtype dtype, const Sizes& sizes, int block)
      : base_(static_cast<char*>(workspace)), device_(device) {
    ids = take(QC_I32, {sizes.tokens, sizes.k});
    weights = take(QC_F32, {sizes.tokens, sizes.k});
    sorted = take(QC_I32, {sizes.listed(block)});
    block_expert = take(QC_I32, {sizes.listed(block) / block});
    inverse = take(QC_I32, {sizes.assignments()});
    xs = take(dtype, {sizes.rows(block), sizes.hidden});
    gated = take(dtype, {sizes.rows(block), sizes.inner});
  }

  Tensor ids, weights, sorted, block_expert, inverse, gated;
  Tensor xs;  // It also takes the second product.
  uint64_t bytes = 0;

 private:
  Tensor take(qc_dtype dtype, std::initializer_list<int64_t> shape) {
    const Tensor tensor(base_ != nullptr ? base_ + bytes : nullptr, dtype, shape, device_);
    bytes += round_up<uint64_t>(tensor.elements() * dtype_bytes(dtype), QC_WORKSPACE_ALIGNMENT);
    return tensor;
  }

  char* base_;
  Device device_;
};

class Layer : public Kernel {
 public:
  explicit Layer(const Planning& planning)
      : device_(planning.raw().device),
        bounds_{planning.extent("T"), planning.extent("k"), planning.extent("E"), planning.extent("K"),
                planning.extent("I")},
        x_(planning.slot("x")),
        logits_(planning.slot("logits")),
        router_bias_(planning.slot("router_bias")),
        ids_(planning.slot("ids")),
        weights_(planning.slot("weights")),
        w_up_(planning.slot("w_up")),
        bias_up_(planning.slot("bias_up")),
        w_down_(planning.slot("w_down")),
        bias_down_(planning.slot("bias_down")),
        out_(planning.slot("out")) {
    const auto given = [&](const char* name) { return Arg(planning.value(name)); };
    const std::string dtype = planning.text("dtype");
    dtype_ = dtype == "f32" ? QC_F32 : dtype == "f16" ? QC_F16 : QC_BF16;
    route_ = SubPlan(
        planning, "moe_route_topk",
        {renamed(given("router_dtype"), "dtype"), given("E"), given("k"), given("scoring"),
         given("renormalize"), given("scale"), given("groups"), given("top_groups"), given("group_score")});
    finalize_ = SubPlan(planning, "moe_unpermute_weighted_reduce", {given("dtype"), given("k")});
    // A block holds twice what an expert gets on average, or all the tokens.
    for (const int block : {1, 8, 16, 32, 64, 128}) {
      Sizes sizes = bounds_;
      const int64_t suited =
          block == 1 ? 1 : larger<int64_t>(block * bounds_.experts / (2 * bounds_.k), block);
      if (block < 128) sizes.tokens = smaller(bounds_.tokens, suited);
      const Arg rows{"C", sizes.rows(block)};
      steps_.push_back({sizes.tokens,
                        block,
                        {planning, "moe_align", {given("E"), given("k"), {"block", block}}},
                        {planning, "moe_gather", {given("dtype"), given("k")}},
                        {planning,
                         "moe_grouped_qswiglu",
                         {given("format"),
                          given("dtype"),
                          rows,
                          given("I"),
                          given("K"),
                          {"block", block},
                          given("mode"),
                          given("alpha"),
                          given("limit")}},
                        {planning,
                         "moe_grouped_qgemm",
                         {renamed(given("down_format"), "format"),
                          given("dtype"),
                          rows,
                          renamed(given("K"), "N"),
                          renamed(given("I"), "K"),
                          {"block", block}}}});
      const uint64_t products =
          larger(steps_.back().up.workspace_bytes(), steps_.back().down.workspace_bytes());
      workspace_bytes =
          larger(workspace_bytes, Between(nullptr, device_, dtype_, sizes, block).bytes + products);
      if (sizes.tokens == bounds_.tokens) break;
    }
    variant = "blocks of " + std::to_string(steps_.back().block);
    reason = "that many rows suit the most tokens; a run of fewer takes smaller blocks";
  }

  void run(const Call& call) const override {
    Sizes sizes = bounds_;
    sizes.tokens = call.tensor(x_)->shape[0];
    if (sizes.tokens == 0) return;
    const Steps& steps = *std::find_if(steps_.begin(), steps_.end(),
                                       [&](const Steps& some) { return some.tokens >= sizes.tokens; });
    const Between between(call.launch().workspace, device_, dtype_, sizes, steps.block);
    const bool routes = call.tensor(logits_) != nullptr;
    const Arg ids = routes ? Arg("ids", between.ids) : Arg(call[ids_]);
    const Arg weights = routes ? Arg("weights", between.weights) : Arg(call[weights_]);
    const uint64_t used = between.bytes;
    const auto route = [&] {
      if (routes) route_.run(call, used, {call[logits_], renamed(call[router_bias_], "bias"), ids, weights});
    };
    if (routes && sizes.tokens == 1) {
      // Its choices are the blocks' experts as they stand, and every row is x.
      Tensor repeated = between.xs;
      repeated.data = call.tensor(x_)->data;
      repeated.strides[0] = 0;
      repeated.strides[1] = 1;
      const Tensor choices(between.ids.data, QC_I32, {sizes.k}, device_);
      return run_all(
          route, [&] { multiply(call, steps, between, repeated, choices); },
          [&] {
            finalize_.run(call, used, {{"y", between.xs}, weights, call[out_]});
          });
    }
    const Arg inverse{"inverse", between.inverse};
    Tensor filled = between.sorted, filled_experts = between.block_expert;
    filled.shape[0] = sizes.rows(steps.block);
    filled_experts.shape[0] = sizes.rows(steps.block) / steps.block;
    run_all(
        route,
        [&] {
          steps.align.run(call, used,
                          {ids, {"sorted", between.sorted}, {"block_expert", between.block_expert}, inverse});
        },
        [&] {
          steps.gather.run(call, used, {call[x_], {"sorted", filled}, {"xs", between.xs}});
        },
        [&] { multiply(call, steps, between, between.xs, filled_experts); },
        [&] {
          finalize_.run(call, used, {{"y", between.xs}, inverse, weights, call[out_]});
        });
  }

 private:
  void multiply(const Call& call, const Steps& steps, const Between& between, const Tensor& rows,
                const Tensor& block_expert) const {
    const auto up = [&] {
      steps.up.run(call, between.bytes,
                   {{"xs", rows},
                    renamed(call[w_up_], "w"),
                    {"block_expert", block_expert},
                    renamed(call[bias_up_], "bias"),
                    {"y", between.gated}});
    };
    const auto down = [&] {
      steps.down.run(call, between.bytes,
                     {{"xs", between.gated},
                      renamed(call[w_down_], "w"),
                      {"block_expert", block_expert},
                      renamed(call[bias_down_], "bias"),
                      {"y", between.xs}});
    };
    run_all(up, down);
  }

  Device device_;
  Sizes bounds_;
  Slot x_, logits_, router_bias_, ids_, weights_, w_up_, bias_up_, w_down_, bias_down_, out_;
  qc_dtype dtype_ = 0;
  SubPlan route_, finalize_;
  std::vector<Steps> steps_;
};

}  // namespace

void add_layer(Plugin& plugin, int32_t device) { plugin.add<Layer>("moe_layer", device); }

}  // namespace qc::moe
