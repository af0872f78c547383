// The host side of short_decode_sm90.
#include <kernels/attention/launch.hpp>

#include "rope_attention.hpp"
#include "short_decode_sm90.cuh"

namespace qc::serving {

ShortDecoding::ShortDecoding(const Planning& planning, const AttentionProblem& planned) {
  const qc_gpu_info& gpu = *planning.raw().gpu;
  if (planned.k.format != KvFormat::plain) return;
  with_width<64, 128, 256>(planned.q.length, [&](auto width) {
    constexpr int Width = decltype(width)::value;
    function_ = {planning,
                 planned.dtype == QC_F16 ? short_decode_sm90<F16, Width> : short_decode_sm90<BF16, Width>,
                 true};
    shared_bytes_ = sizeof(ShortStorage<Width>);
    round_keys_ = ShortStorage<Width>::keys;
  });
  if (function_.compiled_arch() < 90 || shared_bytes_ > gpu.shared_bytes_per_block) return;
  head_groups_ = planned.kv_heads * ceil_div(planned.group, ShortShape::head_rows);
  multiprocessors_ = gpu.multiprocessors;
}

int ShortDecoding::cluster_blocks(int sequences) const {
  int blocks = ShortShape::most_blocks;
  while (blocks > 2 && int64_t{sequences} * head_groups_ * blocks > multiprocessors_ * 5 / 4) blocks /= 2;
  return blocks;
}

// The lengths are on the device, so this goes by the room in the block table.
bool ShortDecoding::serves(const AttentionProblem& problem) const {
  if (head_groups_ == 0 || problem.is_empty() || problem.is_ragged()) return false;
  if (!problem.q.aligned || !problem.k.aligned || !problem.v.aligned) return false;
  const int window = problem.scoring.window, blocks = cluster_blocks(problem.queries.count);
  const int keys = window > 0 ? smaller(window, problem.keys.tokens) : problem.keys.tokens;
  const int64_t all_blocks = int64_t{problem.queries.count} * head_groups_ * blocks;
  // With more rounds, the general kernel gains by using all SMs, or by evening out the sequences.
  const int most_rounds = 2 * all_blocks > multiprocessors_ ? 4 : 2;
  return all_blocks <= 2 * multiprocessors_ && keys <= most_rounds * round_keys_ * blocks;
}

void ShortDecoding::launch(const Call& call, const AttentionProblem& problem, const NewTokens& tokens) const {
  const int blocks = cluster_blocks(problem.queries.count);
  const dim3 all(blocks, head_groups_, problem.queries.count);
  function_.launch(call, {all, 32 * ShortShape::warps, shared_bytes_, blocks, true}, problem, tokens);
}

namespace {

template <class Layer>
class RopeAttention : public RopeThenAttention<Layer> {
 public:
  explicit RopeAttention(const Planning& planning) : RopeThenAttention<Layer>(planning) {
    Arguments in(planning, slots_);
    fused_ = {planning, read(in).first};
  }

  void run(const Call& call) const override {
    Arguments in(call, slots_);
    const auto [problem, tokens] = read(in);
    if (fused_.serves(problem) && tokens.suit(in, problem)) return fused_.launch(call, problem, tokens);
    RopeThenAttention<Layer>::run(call);
  }

 private:
  static Both<AttentionProblem, NewTokens> read(Arguments& in) {
    int32_t first_page = 0;
    const AttentionProblem problem = Layer::read(in, first_page);
    return {problem, {in, first_page}};
  }

  std::vector<Slot> slots_;
  ShortDecoding fused_;
};

}  // namespace

void add_cuda_rope_attention(Plugin& plugin) {
  plugin.add<RopeAttention<PagedLayer>>("rope_paged_attention", QC_CUDA);
  plugin.add<RopeAttention<MaskedLayer>>("rope_decode_attention", QC_CUDA);
}

}  // namespace qc::serving
