// The host side of attention.
#include <kernels/attention/tile_sm80.cuh>

#include <optional>

#include "forward_sm90.cuh"

namespace qc::attention {
namespace {

class HopperAttention {
 public:
  HopperAttention(const Planning& planning, const AttentionProblem& planned)
      : gpu_(planning.raw().device.ordinal), multiprocessors_(planning.raw().gpu->multiprocessors) {
    with_width<64, widest_hopper_head>(planned.q.length, [&](auto width) {
      constexpr int Width = decltype(width)::value;
      general_ = plan<Width, ForwardForm::general>(planning, planned);
      plain_ = plan<Width, ForwardForm::plain>(planning, planned);
      masked_ = plan<Width, ForwardForm::masked>(planning, planned);
      width_ = Width;
      shared_bytes_ = HopperForward<Width>::shared_bytes;
    });
  }

  [[nodiscard]] bool serves(const AttentionProblem& problem) const {
    if (problem.is_masked_or_mixed() && !problem.is_plain(width_)) return false;
    return problem.q.aligned && can_map(problem.k, problem.keys, problem.kv_heads) &&
           can_map(problem.v, problem.keys, problem.kv_heads);
  }

  void launch(const Call& call, const AttentionProblem& problem) const {
    ForwardWork work{count_parts(problem, problem.queries, problem.group, Shape::rows), 1};
    if ((problem.scoring.causal || problem.mask.ranges.present()) && work.parts > multiprocessors_)
      work = {count_parts(problem, problem.queries, problem.group, 2 * Shape::rows), 2};
    const auto& function = problem.is_masked_or_mixed() ? masked_
                           : problem.is_plain(width_)   ? plain_
                                                        : general_;
    function.launch(call,
                    {dim3(smaller(work.parts, multiprocessors_)), Shape::threads, shared_bytes_, 1, true},
                    problem, work, map_heads(gpu_, problem.k, problem.keys, problem.kv_heads, Shape::keys),
                    map_heads(gpu_, problem.v, problem.keys, problem.kv_heads, Shape::keys));
  }

 private:
  using Shape = HopperForward<widest_hopper_head>;  // Only the shared memory differs with the width.
  using Function = GpuKernel<AttentionProblem, ForwardWork, TensorMap, TensorMap>;

  template <int Width, ForwardForm Form>
  static Function plan(const Planning& planning, const AttentionProblem& planned) {
    return {planning,
            planned.dtype == QC_F16 ? attention_tile_sm90<F16, Width, Form>
                                    : attention_tile_sm90<BF16, Width, Form>,
            true};
  }

  int32_t gpu_, multiprocessors_;
  Function general_, plain_, masked_;
  int width_ = 0, shared_bytes_ = 0;
};

class CudaAttention : public Kernel {
 public:
  explicit CudaAttention(const Planning& planning) {
    Arguments in(planning, slots_);
    const AttentionProblem planned = read_forward(in);
    ampere_.emplace(planning, planned);
    if (chooses_hopper(planning, *this, ampere_->compiled_arch(), hopper_obstacle(planned.q.length)))
      hopper_.emplace(planning, planned);
  }

  void run(const Call& call) const override {
    Arguments in(call, slots_);
    const AttentionProblem problem = read_forward(in);
    if (problem.is_empty()) return;
    if (hopper_ && hopper_->serves(problem)) return hopper_->launch(call, problem);
    ampere_->launch(call, problem);
  }

 private:
  std::vector<Slot> slots_;
  std::optional<AmpereAttention<DenseKeys>> ampere_;
  std::optional<HopperAttention> hopper_;
};

}  // namespace

void add_cuda_attention(Plugin& plugin) { plugin.add<CudaAttention>("attention", QC_CUDA); }

}  // namespace qc::attention
