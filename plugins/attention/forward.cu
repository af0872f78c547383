// The host side of attention.
#include <kernels/attention/launch_sm90.cuh>
#include <kernels/attention/tile_sm80.cuh>

#include <optional>

#include "mapped_keys_sm90.cuh"

namespace qc::attention {
namespace {

class CudaAttention : public Kernel {
 public:
  explicit CudaAttention(const Planning& planning) {
    Arguments in(planning, slots_);
    const AttentionProblem planned = read_forward(in);
    ampere_.emplace(planning, planned);
    const bool has_chunks = planned.q.length % chunk_length == 0 && planned.v.length % chunk_length == 0;
    const char* obstacle = has_chunks ? nullptr : "takes only heads that are multiples of 8";
    if (!chooses_hopper(planning, *this, ampere_->compiled_arch(), obstacle)) return;
    if (planned.q.length > 128 && planned.q.length <= 192 && planned.v.length <= 128) {
      plan_hopper<192, 128>(planning, planned);
    } else {
      with_width<64, 128, 256, 512>(larger(planned.q.length, planned.v.length), [&](auto width) {
        plan_hopper<width(), smaller(width(), widest_values)>(planning, planned);
      });
    }
  }

  void run(const Call& call) const override {
    Arguments in(call, slots_);
    const AttentionProblem whole = read_forward(in);
    if (whole.is_empty()) return;
    for (int first = 0; first < whole.v.length; first += widest_values) {
      const AttentionProblem problem = slice_of_values(whole, first);
      if (!plain_.try_launch(call, problem) && !general_.try_launch(call, problem))
        ampere_->launch(call, problem);
    }
  }

 private:
  template <int Width, int ValueWidth>
  void plan_hopper(const Planning& planning, const AttentionProblem& planned) {
    general_ = HopperForward::plan<MappedKeys<Width, ValueWidth, false>>(planning, planned);
    plain_ = HopperForward::plan<MappedKeys<Width, ValueWidth, true>>(planning, planned);
  }

  // Each slice works the scores out again.
  static AttentionProblem slice_of_values(AttentionProblem problem, int first) {
    problem.v.data.data += first * float_bytes(problem.v.data.dtype);
    problem.o.data += first * float_bytes(problem.o.dtype);
    problem.v.length = smaller(problem.v.length - first, widest_values);
    return problem;
  }

  std::vector<Slot> slots_;
  std::optional<AmpereAttention<DenseKeys>> ampere_;
  HopperForward plain_, general_;
};

}  // namespace

void add_cuda_attention(Plugin& plugin) { plugin.add<CudaAttention>("attention", QC_CUDA); }

}  // namespace qc::attention
