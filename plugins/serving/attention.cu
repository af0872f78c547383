// The host side of attention over a cache.
#include <kernels/attention/launch.hpp>

#include <optional>

#include "grouped_attention.cuh"
#include "paged_decode_sm90.cuh"
#include "prefill.hpp"
#include "short_attention.hpp"

namespace qc::serving {
namespace {

template <int Width, KvFormat Format, int Halves>
Decoding paged_decoding_by(const Planning& planning, const AttentionProblem& planned) {
  return {planning, planned, PagedShape<Width, Format, Halves>{},
          planned.dtype == QC_F16 ? paged_decode<F16, Width, Format, Halves>
                                  : paged_decode<BF16, Width, Format, Halves>};
}

template <KvFormat Format>
Decoding paged_decoding_of(const Planning& planning, const AttentionProblem& planned) {
  return with_width<64, 128, 256>(planned.q.length, [&](auto width) {
    constexpr int Width = decltype(width)::value;
    // Decoding a cache takes so many instructions that it pays to leave room for more warps.
    if constexpr (Format != KvFormat::plain && Width == 128) {
      if (planned.group <= 8) return paged_decoding_by<Width, Format, 1>(planning, planned);
    }
    return paged_decoding_by<Width, Format, 2>(planning, planned);
  });
}

Decoding paged_decoding(const Planning& planning, const AttentionProblem& planned) {
  using enum KvFormat;
  if (planned.k.format == plain) return paged_decoding_of<plain>(planning, planned);
  if (planned.k.format == fp8) return paged_decoding_of<fp8>(planning, planned);
  if (planned.k.format == q8_0) return paged_decoding_of<q8_0>(planning, planned);
  if (planned.k.format == q4_0) return paged_decoding_of<q4_0>(planning, planned);
  return paged_decoding_of<fp8_e4m3>(planning, planned);
}

template <KvFormat Format>
std::optional<Shortcut> side_by_side(const Planning& planning, const AttentionProblem& planned) {
  using Shape = SideBySide<Format>;
  if (!Shape::suits(planned)) return std::nullopt;
  const auto kernel =
      planned.dtype == QC_F16 ? paged_decode_sm90<F16, Format> : paged_decode_sm90<BF16, Format>;
  return Shortcut{{planning, planned, Shape{}, kernel}, [](const AttentionProblem& problem) {
                    return Shape::can_copy(problem.k) && Shape::can_copy(problem.v);
                  }};
}

std::optional<Shortcut> hopper_shortcut(const Planning& planning, const AttentionProblem& planned) {
  using enum KvFormat;
  if (planned.k.format == q8_0) return side_by_side<q8_0>(planning, planned);
  if (planned.k.format == q4_0) return q4_0_shortcut(planning, planned);
  if (planned.k.format == fp8_e4m3) return side_by_side<fp8_e4m3>(planning, planned);
  return std::nullopt;
}

template <AttentionProblem (*Read)(Arguments&), bool MayBeRagged>
class PagedAttention : public Kernel {
 public:
  explicit PagedAttention(const Planning& planning) {
    Arguments in(planning, slots_);
    const AttentionProblem planned = Read(in);
    if (MayBeRagged) prefill_ = plan_prefill(planning, planned, *this);
    decoding_ = paged_decoding(planning, planned);
    if (decoding_.compiled_arch() >= 90) shortcut_ = hopper_shortcut(planning, planned);
    short_ = {planning, planned};
    if (shortcut_) {
      Arguments other = in;
      shortcut_->decoding.schedule(other, planned);
      workspace_bytes = other.workspace_bytes();
    }
    decoding_.schedule(in, planned);
    workspace_bytes = larger(workspace_bytes, in.workspace_bytes());
    reason = "warps take equal runs of all keys";
    if (MayBeRagged) reason += "; a run with cu_q takes " + variant + " instead";
    variant = "decode";
  }

  void run(const Call& call) const override {
    Arguments in(call, slots_);
    const AttentionProblem problem = Read(in);
    if (problem.is_empty()) return;
    if (problem.is_ragged()) return prefill_(call, problem);
    if (short_.serves(problem)) return short_.launch(call, problem, NewTokens(problem));
    const bool is_quick = shortcut_ && shortcut_->serves(problem);
    (is_quick ? shortcut_->decoding : decoding_).launch(call, in, problem);
  }

 private:
  std::vector<Slot> slots_;
  Prefill prefill_;
  Decoding decoding_;
  std::optional<Shortcut> shortcut_;
  ShortDecoding short_;
};

class QuantizedAttention : public Kernel {
 public:
  explicit QuantizedAttention(const Planning& planning) {
    Arguments in(planning, slots_);
    prefill_ = plan_prefill(planning, read_quantized(in), *this);
  }

  void run(const Call& call) const override {
    Arguments in(call, slots_);
    const AttentionProblem problem = read_quantized(in);
    if (!problem.is_empty()) prefill_(call, problem);
  }

 private:
  std::vector<Slot> slots_;
  Prefill prefill_;
};

}  // namespace

void add_cuda_attention(Plugin& plugin) {
  plugin.add<PagedAttention<read_paged, true>>("paged_attention_advanced", QC_CUDA);
  plugin.add<PagedAttention<read_masked_decode, false>>("decode_attention", QC_CUDA);
  plugin.add<QuantizedAttention>("quantized_attention", QC_CUDA);
}

}  // namespace qc::serving
