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
        merge_(planning, reinterpret_cast<const void*>(planned.dtype == QC_F16 ? merge_parts<F16>
                                                                               : merge_parts<BF16>)) {
    constexpr int reserved_bytes = 1024;
    const qc_gpu_info& gpu = *planning.raw().gpu;
    const int resident_blocks =
        gpu.multiprocessors *
        clamped(gpu.shared_bytes_per_multiprocessor / (Shape::shared_bytes + reserved_bytes), 1,
                knob("KNOB_BLOCKS", +Shape::blocks_per_multiprocessor));
    fixed_.units_per_kv_head = larger(ceil_div(planned.group, +Shape::unit_rows), 1);
    fixed_.units = planned.kv_heads * fixed_.units_per_kv_head;
    fixed_.teams = larger(resident_blocks * Shape::workers_per_block / fixed_.units, 1);
    merging_warps_ = gpu.multiprocessors * knob("KNOB_MERGE", 16);
    if (getenv("KNOB_TRACE")) fixed_.trace = (unsigned long long*)atoll(getenv("KNOB_TRACE"));
    fixed_.unit_rows = Shape::unit_rows;
    fixed_.least_tiles = knob("KNOB_LEAST", Shape::least_tiles);
    fixed_.query_heads = planned.kv_heads * planned.group;
    fixed_.part_width = Shape::value_width;
    const int blocks = ceil_div(fixed_.teams * fixed_.units, +Shape::workers_per_block);
    grid_ = {dim3(blocks), 32 * Shape::warps, Shape::shared_bytes, 1, true};
  }

  [[nodiscard]] int compiled_arch() const { return decode_.compiled_arch(); }

  DecodeSchedule schedule(Arguments& in, const AttentionProblem& problem) const {
    DecodeSchedule plan = fixed_;
    const int64_t rows = plan.part_row(plan.teams, problem.queries.count, 0);
    plan.sharers = in.workspace<Sharers>(problem.queries.count);
    plan.part_masses = in.workspace<RowMass>(rows);
    plan.part_sums = in.workspace<float>(rows * plan.part_width);
    return plan;
  }

  void launch(const Call& call, Arguments& in, const AttentionProblem& problem) const {
    const DecodeSchedule plan = schedule(in, problem);
    MergeWork work{ceil_div(problem.v.length, merged_columns), 0, 1};
    work.all_pieces =
        Arguments::checked_extent("B * Hq", int64_t{problem.queries.count} * plan.query_heads * work.pieces);
    // The lengths are not known here, so as many warps share a head as the GPU would otherwise leave idle.
    while (work.sharing_warps < most_merging_warps &&
           int64_t{work.all_pieces} * work.sharing_warps < merging_warps_)
      work.sharing_warps *= 2;
    const int warps = larger(work.sharing_warps, 4);
    decode_.launch(call, grid_, problem, plan);
    merge_.launch(call, {dim3(ceil_div(work.all_pieces, warps / work.sharing_warps)), 32 * warps, 0, 1, true},
                  problem, plan, work);
  }

 private:
  GpuFunction decode_, merge_;
  DecodeSchedule fixed_{};
  Grid grid_{};
  int merging_warps_ = 0;
};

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
    const auto plan = [&](auto shape, auto general, auto plain) {
      general_ = Decoding(planning, planned, shape, general);
      plain_ = Decoding(planning, planned, shape, plain);
    };
    plan(AmpereLatent{}, latent_decode_sm80<false>, latent_decode_sm80<true>);
    const char* drawback = planned.group <= AmpereLatent::unit_rows && planned.k.format != KvFormat::plain
                               ? "for 16 heads, mma.sync decodes a cache faster"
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
      (problem.is_plain(mla_latent + mla_rotary) ? plain_ : general_).launch(call, in, problem);
  }

 private:
  std::vector<Slot> slots_;
  Decoding general_, plain_;
};

}  // namespace

void add_cuda_attention(Plugin& plugin) {
  plugin.add<PagedAttention>("paged_attention_advanced", QC_CUDA);
  plugin.add<QuantizedAttention>("quantized_attention", QC_CUDA);
  plugin.add<LatentAttention>("mla_decode", QC_CUDA);
}

}  // namespace qc::serving
