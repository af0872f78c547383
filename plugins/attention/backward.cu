// The host side of attention_backward.
#include <kernels/attention/launch.hpp>
#include <kernels/rowwise/cuda.cuh>

#include "backward_sm80.cuh"
#include "backward_sm90.cuh"

namespace qc::attention {
namespace {

// One kind of kernel, by queries and by keys.
template <class... Extra>
struct Passes {
  GpuKernel<GradientProblem, Extra...> functions[2];
  int rows = 0, columns = 0, threads = 0, shared_bytes = 0;

  Passes() = default;

  template <class Shape, class Function>
  Passes(const Planning& planning, Shape /*shape*/, Function by_queries, Function by_keys)
      : functions{{planning, by_queries, true}, {planning, by_keys, true}},
        rows(Shape::rows),
        columns(Shape::columns),
        threads(Shape::threads),
        shared_bytes(Shape::shared_bytes) {}

  void launch(const Call& call, const GradientProblem& problem, bool by_keys, const Extra&... extra) const {
    const int64_t of_kv_heads = count_parts(problem, by_keys ? problem.keys : problem.queries, 1, rows);
    const int blocks =
        Arguments::checked_extent("the count of tiles", of_kv_heads * (by_keys ? 1 : problem.group));
    functions[by_keys ? 1 : 0].launch(call, {dim3(blocks), threads, shared_bytes, 1, true}, problem,
                                      extra...);
  }
};

template <class T>
Passes<> ampere_passes(const Planning& planning, int head_length) {
  return with_width<64, 128>(head_length, [&]<int Width>(std::integral_constant<int, Width>) {
    return Passes<>(planning, AmpereBackward<Width>{}, attention_backward_sm80<T, Width, false>,
                    attention_backward_sm80<T, Width, true>);
  });
}

template <class T>
Passes<GradientMaps> hopper_passes(const Planning& planning, int head_length) {
  return with_width<64, 128>(head_length, [&]<int Width>(std::integral_constant<int, Width>) {
    return Passes<GradientMaps>(planning, HopperBackward<Width>{}, attention_backward_sm90<T, Width, false>,
                                attention_backward_sm90<T, Width, true>);
  });
}

class CudaBackward : public Kernel {
 public:
  explicit CudaBackward(const Planning& planning)
      : find_terms_(planning), gpu_(planning.raw().device.ordinal) {
    Arguments in(planning, slots_);
    const GradientProblem planned(in);
    // A run may be ragged or not, whichever the plan had.
    const int64_t most_queries =
        larger(int64_t{planned.queries.count} * planned.queries.tokens, bound(planning, "Tq"));
    workspace_bytes = most_queries * planned.kv_heads * planned.group * sizeof(RowTerms);
    const bool is_f16 = planned.dtype == QC_F16;
    ampere_ = (is_f16 ? ampere_passes<F16> : ampere_passes<BF16>)(planning, planned.q.length);
    has_hopper_ = chooses_hopper(planning, *this, ampere_.functions[0].compiled_arch(),
                                 hopper_obstacle(planned.q.length));
    if (has_hopper_)
      hopper_ = (is_f16 ? hopper_passes<F16> : hopper_passes<BF16>)(planning, planned.q.length);
  }

  void run(const Call& call) const override {
    Arguments in(call, slots_);
    const GradientProblem problem(in);
    find_terms_.run(call);
    const int query_heads = problem.kv_heads * problem.group;
    const bool mapped = has_hopper_ && can_map(problem.q, problem.queries, query_heads) &&
                        can_map(problem.d_o, problem.queries, query_heads) &&
                        can_map(problem.k, problem.keys, problem.kv_heads) &&
                        can_map(problem.v, problem.keys, problem.kv_heads);
    for (const bool by_keys : {true, false})
      mapped ? hopper_.launch(call, problem, by_keys, maps(problem, by_keys))
             : ampere_.launch(call, problem, by_keys);
  }

 private:
  static int64_t bound(const Planning& planning, const char* name) {
    return planning.value(name).kind == QC_ARG_INT ? planning.integer(name) : 0;
  }

  [[nodiscard]] GradientMaps maps(const GradientProblem& problem, bool by_keys) const {
    const auto of_queries = [&](const StoredRows& rows) {
      return map_heads(gpu_, rows, problem.queries, problem.kv_heads * problem.group,
                       by_keys ? hopper_.columns : hopper_.rows);
    };
    const auto of_keys = [&](const StoredRows& rows) {
      return map_heads(gpu_, rows, problem.keys, problem.kv_heads, by_keys ? hopper_.rows : hopper_.columns);
    };
    GradientMaps both{{of_queries(problem.q), of_queries(problem.d_o)},
                      {of_keys(problem.k), of_keys(problem.v)}};
    if (by_keys) std::swap(both.kept, both.streamed);
    return both;
  }

  std::vector<Slot> slots_;
  JobKernel<CudaRowwise, FindRowTerms> find_terms_;
  int32_t gpu_;
  Passes<> ampere_;
  Passes<GradientMaps> hopper_;
  bool has_hopper_ = false;
};

}  // namespace

void add_cuda_backward(Plugin& plugin) { plugin.add<CudaBackward>("attention_backward", QC_CUDA); }

}  // namespace qc::attention
