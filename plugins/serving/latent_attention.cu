// The host side of MLA decoding.
#include <kernels/attention/launch.hpp>

#include <optional>

#include "decoding.cuh"
#include "latent_decode_fp8.cuh"
#include "latent_decode_pipeline_sm90.cuh"

namespace qc::serving {
namespace {

constexpr int merging_threads = 256;

// As merge_parts, where a sequence with one part is finished already. Most may be, so the grid is small: some
// sequences by pairs of heads. A warp takes a piece of a head in every such sequence from its own on.
__global__ void __launch_bounds__(merging_threads, 3)
    merge_cut_sequences(const __grid_constant__ PartsToMerge work, int sequences) {
  const DecodeSchedule& schedule = work.schedule;
  let_next_kernel_start();
  prefetch_parameter(work);
  const auto place = static_cast<int>(blockIdx.y * merging_threads + threadIdx.x) * 4;
  const int head = place / mla_latent, column = place % mla_latent;
  const auto step = static_cast<int>(gridDim.x);
  wait_for_previous_kernel();
  if (head >= schedule.query_heads) return;
  const float sink = work.sinks.present() ? work.sinks.at<float>(head) : -INFINITY;
  QC_ROLLED
  for (auto first = static_cast<int>(blockIdx.x); first < sequences; first += 32 * step) {
    const int own = first + lane_index() * step;
    const SplitRange splits = own < sequences ? schedule.split_ranges[own] : SplitRange{};
    QC_ROLLED
    for (uint32_t cut = __ballot_sync(~0U, splits.first != splits.last); cut != 0; cut &= cut - 1) {
      const int lane = __ffs(cut) - 1, batch = first + lane * step;
      Merged all;
      all.add_all(__shfl_sync(~0U, splits.first, lane), 1, __shfl_sync(~0U, splits.last, lane) + 1,
                  [&](int split) -> Merged {
                    const int64_t row = schedule.part_row(split, batch, head);
                    return {*reinterpret_cast<const float4*>(schedule.part_acc + row * mla_latent + column),
                            schedule.part_masses[row]};
                  });
      const RowTotal total = all.mass.with_sink(sink);
      if (column == 0 && work.lse.present()) work.lse.at<float>(batch, 0, head) = total.lse;
      all.store(work.o.row(batch, 0, head), column, mla_latent, total.factor);
    }
  }
}

// It follows the schedule of HopperLatent.
class PipelinedDecoding {
 public:
  explicit PipelinedDecoding(const Planning& planning)
      : decode_(planning, latent_decode_pipeline_sm90, true),
        merge_(planning, merge_cut_sequences),
        gpu_(planning.raw().device.ordinal) {}

  // Merging is slower here, so there must be little of it, or long runs to make up for it.
  static bool pays(const AttentionProblem& problem, const DecodeSchedule& plan) {
    const int64_t sequences = problem.queries.count;
    return 8 * sequences >= 7 * plan.splits || sequences * problem.keys.tokens > 2560 * plan.splits;
  }

  void launch(const Call& call, const AttentionProblem& problem, const DecodeSchedule& plan) const {
    using Shape = PipelinedLatent;
    decode_.launch(call,
                   {dim3(plan.splits * plan.head_groups), 32 * Shape::warps, Shape::shared_bytes, 1, true},
                   problem, plan, {gpu_, problem});
    constexpr int resident_blocks = 384;
    const int pairs = ceil_div(problem.group, 4 * merging_threads / mla_latent);
    const dim3 blocks(clamped(resident_blocks / pairs, 1, problem.queries.count), pairs);
    merge_.launch(call, {blocks, merging_threads, 0, 1, true}, {problem, plan, 1}, problem.queries.count);
  }

 private:
  GpuKernel<AttentionProblem, DecodeSchedule, LatentMaps> decode_;
  GpuKernel<PartsToMerge, int> merge_;
  int32_t gpu_;
};

class LatentAttention : public Kernel {
 public:
  explicit LatentAttention(const Planning& planning) {
    Arguments in(planning, slots_);
    const AttentionProblem planned = read_mla(in);
    const auto plan = [&](auto shape, auto kernel) {
      const Decoding decoding(planning, planned, shape, kernel);
      Arguments own = in;
      decoding.schedule(own, planned);
      workspace_bytes = larger(workspace_bytes, own.workspace_bytes());
      return decoding;
    };
    const KvFormat format = planned.k.format;
    choose(planning, planned).explain(*this);
    if (variant == "pipeline_sm90") pipelined_.emplace(planning);
    is_forced_ = planning.text("variant") != "auto";
    if (variant != "tile_sm80") {
      general_ = plan(HopperLatent{}, latent_decode_sm90<false>);
      if (format == KvFormat::plain) plain_ = plan(HopperLatent{}, latent_decode_sm90<true>);
    } else {
      general_ = plan(AmpereLatent{}, latent_decode_sm80<DecodedQuarter<false>>);
      if (format == KvFormat::plain) plain_ = plan(AmpereLatent{}, latent_decode_sm80<DecodedQuarter<true>>);
      if (format == KvFormat::fp8) fp8_ = plan(Fp8Latent{}, latent_decode_sm80<Fp8Quarter>);
    }
  }

  void run(const Call& call) const override {
    Arguments in(call, slots_);
    const AttentionProblem problem = read_mla(in);
    if (problem.is_empty()) return;
    if (fp8_ && Fp8Quarter::serves(problem)) return fp8_->launch(call, in, problem);
    if (!problem.is_plain(HopperLatent::width, mla_latent)) return general_.launch(call, in, problem);
    if (pipelined_ && LatentMaps::serve(problem)) {
      Arguments own = in;
      const DecodeSchedule plan = plain_.schedule(own, problem);
      if (is_forced_ || PipelinedDecoding::pays(problem, plan))
        return pipelined_->launch(call, problem, plan);
    }
    plain_.launch(call, in, problem);
  }

 private:
  static ChosenVariant choose(const Planning& planning, const AttentionProblem& planned) {
    const char* const no_wgmma =
        unless_hopper(GpuKernel<PartsToMerge>(planning, merge_parts).compiled_arch());
    const KvFormat format = planned.k.format;
    const bool has_boxes = format == KvFormat::plain && planned.table.pages.rows % LatentMaps::box_rows == 0;
    const char* const no_boxes = has_boxes ? nullptr : "takes only bf16 pages of 16, 32, 48, ... rows";
    const int few_heads = format == KvFormat::plain ? 0 : format == KvFormat::fp8 ? 48 : 16;
    return choose_variant(
        planning.text("variant"),
        {{"pipeline_sm90", no_wgmma != nullptr ? no_wgmma : no_boxes,
          planned.group <= 64 ? "is slower for up to 64 heads" : nullptr},
         {"tile_sm90", no_wgmma,
          planned.group <= few_heads ? "is slower than mma.sync at decoding a cache for so few heads"
                                     : nullptr},
         {"tile_sm80"}});
  }

  std::vector<Slot> slots_;
  Decoding general_, plain_;
  std::optional<Decoding> fp8_;
  std::optional<PipelinedDecoding> pipelined_;
  bool is_forced_ = false;
};

}  // namespace

void add_cuda_latent_attention(Plugin& plugin) { plugin.add<LatentAttention>("mla_decode", QC_CUDA); }

}  // namespace qc::serving
