// The host side of attention over a cache.
#include <quixicore/sdk/detail/attention/tile_sm80.cuh>

#include <optional>

#include "latent_decode_sm80.cuh"
#include "latent_decode_sm90.cuh"
#include "merge_parts.cuh"
#include "paged_decode.cuh"

namespace qc::serving {
namespace {

int knob(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

class Decoding {
 public:
  Decoding() = default;

  template <class Shape, class Function>
  Decoding(const Planning& planning, const AttentionProblem& planned, Shape /*shape*/, Function kernel)
      : decode_(planning, reinterpret_cast<const void*>(kernel), true),
        merge_(planning, reinterpret_cast<const void*>(merge_parts)) {
    constexpr int reserved_bytes = 1024;
    const qc_gpu_info& gpu = *planning.raw().gpu;
    const int resident_blocks =
        gpu.multiprocessors *
        clamped(gpu.shared_bytes_per_multiprocessor / (Shape::shared_bytes + reserved_bytes), 1,
                knob("KNOB_BLOCKS", +Shape::blocks_per_multiprocessor));
    fixed_.units_per_kv_head = larger(ceil_div(planned.group, +Shape::unit_rows), 1);
    fixed_.units = planned.kv_heads * fixed_.units_per_kv_head;
    fixed_.teams = larger(resident_blocks * Shape::workers_per_block / fixed_.units, 1);
    fixed_.unit_rows = Shape::unit_rows;
    fixed_.least_tiles = knob("KNOB_LEAST", Shape::least_tiles);
    fixed_.knob = knob("KNOB", 0);
    fixed_.query_heads = planned.kv_heads * planned.group;
    fixed_.part_width = Shape::value_width;
    const int blocks = ceil_div(fixed_.teams * fixed_.units, +Shape::workers_per_block);
    grid_ = {dim3(blocks), 32 * Shape::warps, Shape::shared_bytes, 1, true};
  }

  [[nodiscard]] int compiled_arch() const { return decode_.compiled_arch(); }

  DecodeSchedule schedule(Arguments& in, const AttentionProblem& problem) const {
    DecodeSchedule plan = fixed_;
    const int64_t rows = plan.part_row(plan.teams, false, 0);
    plan.sharers = in.workspace<Sharers>(problem.queries.count);
    plan.part_lse = in.workspace<float>(rows);
    plan.part_outputs = in.workspace<float>(rows * plan.part_width);
    return plan;
  }

  void launch(const Call& call, Arguments& in, const AttentionProblem& problem) const {
    const DecodeSchedule plan = schedule(in, problem);
    const int heads = Arguments::checked_extent("B * Hq", int64_t{problem.queries.count} * plan.query_heads);
    decode_.launch(call, grid_, problem, plan);
    const int warps = clamped(plan.teams / problem.queries.count / 8, 2, most_merging_warps);
    merge_.launch(call, {dim3(heads), 32 * warps, 0, 1, true}, problem, plan);
  }

 private:
  GpuFunction decode_, merge_;
  DecodeSchedule fixed_{};
  Grid grid_{};
};

Decoding paged_decoding(const Planning& planning, const AttentionProblem& planned) {
  return with_width<64, 96, 128, 256>(planned.q.length, [&](auto width) {
    constexpr int Width = decltype(width)::value;
    return Decoding(planning, planned, PagedShape<Width>{},
                    planned.dtype == QC_F16 ? paged_decode<F16, Width> : paged_decode<BF16, Width>);
  });
}

class PagedAttention : public Kernel {
 public:
  explicit PagedAttention(const Planning& planning) {
    Arguments in(planning, slots_);
    const AttentionProblem planned = read_paged(in);
    tiles_.emplace(planning, planned);
    decoding_ = paged_decoding(planning, planned);
    decoding_.schedule(in, planned);
    workspace_bytes = in.workspace_bytes();
    variant = "decode";
    reason = "warps take equal runs of all keys; a run with cu_q goes by tiles of queries instead";
  }

  void run(const Call& call) const override {
    Arguments in(call, slots_);
    const AttentionProblem problem = read_paged(in);
    if (problem.is_empty()) return;
    problem.is_ragged() ? tiles_->launch(call, problem) : decoding_.launch(call, in, problem);
  }

 private:
  std::vector<Slot> slots_;
  std::optional<AmpereAttention<CachedKeys>> tiles_;
  Decoding decoding_;
};

class QuantizedAttention : public Kernel {
 public:
  explicit QuantizedAttention(const Planning& planning) {
    Arguments in(planning, slots_);
    tiles_.emplace(planning, read_quantized(in));
    variant = "tile_sm80";
    reason = "each tile of keys is decoded on its way to shared memory";
  }

  void run(const Call& call) const override {
    Arguments in(call, slots_);
    const AttentionProblem problem = read_quantized(in);
    if (!problem.is_empty()) tiles_->launch(call, problem);
  }

 private:
  std::vector<Slot> slots_;
  std::optional<AmpereAttention<CachedKeys>> tiles_;
};

class LatentAttention : public Kernel {
 public:
  explicit LatentAttention(const Planning& planning) {
    Arguments in(planning, slots_);
    const AttentionProblem planned = read_mla(in);
    decoding_ = Decoding(planning, planned, AmpereLatent{}, latent_decode_sm80);
    const char* drawback = planned.group <= AmpereLatent::unit_rows ? "there are at most 16 heads" : nullptr;
    if (chooses_hopper(planning, *this, decoding_.compiled_arch(), nullptr, drawback))
      decoding_ = Decoding(planning, planned, HopperLatent{}, latent_decode_sm90);
    decoding_.schedule(in, planned);
    workspace_bytes = in.workspace_bytes();
  }

  void run(const Call& call) const override {
    Arguments in(call, slots_);
    const AttentionProblem problem = read_mla(in);
    if (!problem.is_empty()) decoding_.launch(call, in, problem);
  }

 private:
  std::vector<Slot> slots_;
  Decoding decoding_;
};

}  // namespace

void add_cuda_attention(Plugin& plugin) {
  plugin.add<PagedAttention>("paged_attention_advanced", QC_CUDA);
  plugin.add<QuantizedAttention>("quantized_attention", QC_CUDA);
  plugin.add<LatentAttention>("mla_decode", QC_CUDA);
}

}  // namespace qc::serving
