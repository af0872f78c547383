// The host side of MLA decoding.
#include <kernels/attention/launch.hpp>

#include "decoding.cuh"
#include "latent_decode_sm80.cuh"
#include "latent_decode_sm90.cuh"

namespace qc::serving {
namespace {

class LatentAttention : public Kernel {
 public:
  explicit LatentAttention(const Planning& planning) {
    Arguments in(planning, slots_);
    const AttentionProblem planned = read_mla(in);
    const auto plan = [&](auto shape, auto general, auto plain) {
      general_ = Decoding(planning, planned, shape, general);
      plain_ = Decoding(planning, planned, shape, plain);
    };
    plan(AmpereLatent{}, latent_decode_sm80<false>, latent_decode_sm80<true>);
    const char* drawback = planned.group <= AmpereLatent::head_rows && planned.k.format != KvFormat::plain
                               ? "is slower than mma.sync at decoding a cache for 16 heads"
                               : nullptr;
    if (chooses_hopper(planning, *this, plain_.compiled_arch(), nullptr, drawback))
      plan(HopperLatent{}, latent_decode_sm90<false>, latent_decode_sm90<true>);
    plain_.schedule(in, planned);
    workspace_bytes = in.workspace_bytes();
  }

  void run(const Call& call) const override {
    Arguments in(call, slots_);
    const AttentionProblem problem = read_mla(in);
    if (!problem.is_empty())
      (problem.is_plain(mla_latent + mla_rotary, mla_latent) ? plain_ : general_).launch(call, in, problem);
  }

 private:
  std::vector<Slot> slots_;
  Decoding general_, plain_;
};

}  // namespace

void add_cuda_latent_attention(Plugin& plugin) { plugin.add<LatentAttention>("mla_decode", QC_CUDA); }

}  // namespace qc::serving
