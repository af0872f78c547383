// The host side of grouped_decode.
#include "grouped_attention.cuh"

#include <kernels/attention/launch.hpp>

#include "q4_0_rows.cuh"
#include "turbo_rows.cuh"

namespace qc::serving {
namespace {

template <class Rows>
DecodingOf<typename Rows::Problem> grouped_decoding(const Planning& planning,
                                                    const AttentionProblem& planned) {
  return {planning, planned, GroupedShape<Rows>{}, grouped_decode<Rows>};
}

class TurboAttention : public Kernel {
 public:
  explicit TurboAttention(const Planning& planning) {
    Arguments in(planning, slots_);
    const TurboProblem planned(in);
    with_width<64, 128, 256>(planned.q.length, [&](auto width) {
      constexpr int Width = decltype(width)::value;
      any_ = grouped_decoding<TurboRows<AnyCodes<Width>>>(planning, planned);
      plan_usual<NibbleCodes<Width, 1>>(planning, planned);
    });
    using SideBySide = NibbleCodes<128, 8>;
    if (BlockStages<TurboRows<SideBySide>>::suit(planning, planned))
      plan_usual<SideBySide>(planning, planned);
    Arguments other = in;
    usual_.schedule(in, planned);
    any_.schedule(other, planned);
    workspace_bytes = larger(in.workspace_bytes(), other.workspace_bytes());
  }

  void run(const Call& call) const override {
    Arguments in(call, slots_);
    const TurboProblem problem(in);
    if (!problem.is_empty()) (is_usual_(problem) ? usual_ : any_).launch(call, in, problem);
  }

 private:
  template <class Codes>
  void plan_usual(const Planning& planning, const TurboProblem& planned) {
    usual_ = grouped_decoding<TurboRows<Codes>>(planning, planned);
    is_usual_ = Codes::serve;
  }

  std::vector<Slot> slots_;
  DecodingOf<TurboProblem> usual_, any_;
  bool (*is_usual_)(const TurboProblem&) = nullptr;
};

template <int Heads>
std::optional<Shortcut> q4_0_by(const Planning& planning, const AttentionProblem& planned) {
  using Stages = BlockStages<Q4_0Rows<F16, Heads>>;
  if (!Stages::suit(planning, planned)) return std::nullopt;
  const auto plan = planned.dtype == QC_F16 ? grouped_decoding<Q4_0Rows<F16, Heads>>
                                            : grouped_decoding<Q4_0Rows<BF16, Heads>>;
  return Shortcut{plan(planning, planned), Stages::can_copy};
}

}  // namespace

std::optional<Shortcut> q4_0_shortcut(const Planning& planning, const AttentionProblem& planned) {
  const auto wide = q4_0_by<8>(planning, planned);
  return wide ? wide : q4_0_by<4>(planning, planned);
}

void add_cuda_turbo_attention(Plugin& plugin) { plugin.add<TurboAttention>("turboquant_attention", QC_CUDA); }

}  // namespace qc::serving
