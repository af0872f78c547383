// MLA decoding over a bf16 cache by wgmma, for 64 heads at a time. See decode_schedule.cuh.
//
// A block is a worker. A ring brings a segment's queries in one stage and its keys in the next ones, and
// three warpgroups pass them along:
//
//   the scorer   keeps the queries in registers, and leaves a tile's weights in place of its rotary columns;
//   two adders   each weigh half of the values' columns. The second then has the copy engine refill the
//   stage.
//
// With the queries out of shared memory there is room for a third stage. The adders get a tile once the next
// one's scores are under way, so that the tensor cores are theirs during its softmax. A segment that is a
// whole sequence goes straight to the output.
#pragma once

#include <kernels/common/quads.cuh>

#include "latent_stages_sm90.cuh"

namespace qc::serving {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// acc = a * b + (keep ? acc : 0), for a swizzled_operand a and an untransposed_operand b.
QC_DEVICE void wgmma(Untransposed<BF16> /*form*/, float (&acc)[128], uint64_t a, uint64_t b, bool keep) {
  asm volatile(
      "{.reg .pred keep; setp.ne.b32 keep, %130, 0; wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 "
      "{" QC_ACC_128 "}, %128, %129, keep, 1, 1, 0, 1;}"
      : QC_BIND_128("+f", acc, 0)
      : "l"(a), "l"(b), "r"(static_cast<int>(keep)));
}

class LatentScorer : LatentStages {
  using Scores = float[tile_keys / 2];

 public:
  QC_DEVICE explicit LatentScorer(const LatentStages& shared) : LatentStages(shared) {}

  QC_DEVICE void attend(const Segment& segment) {
    fill_ring(segment);
    RunningSoftmax softmax;
    softmax.start(problem_, segment.rows, first_row_, true);
    uint32_t q[held_steps][4];
    take_queries(q);
    KeyRange left = segment.keys;
    QC_ROLLED
    do {
      ring_.wait_full();
      const Tile keys = tile(ring_.stage());
      Scores scores;
      wgmma_fence();
      QC_UNROLL
      for (int step = 0; step < held_steps; ++step)
        wgmma(BF16{}, scores, q[step], keys.columns(step), step > 0);
      QC_UNROLL
      for (int step = held_steps; step < steps; ++step)
        wgmma(BF16{}, scores, last_queries(step), keys.columns(step), true);
      wgmma_commit();
      pass_previous_stage();
      const uint32_t absences = shared_.absences[ring_.stage()];
      wgmma_wait<0>();
      pin_acc(scores);
      sync_threads<warpgroup_barriers>(128);  // All have read the rotary columns.
      float rescale[2] = {1, 1};
      softmax.weigh_lazily({}, scores, left, rescale, absences != 0, [&](Scores& all, int, float) {
        QC_UNROLL
        for (int e = 0; e < tile_keys / 2; ++e)
          all[e] = (absences >> e / 8 * 8 & 255) != 0 ? -INFINITY : all[e];
        if ((absences & -RowPlace::bad * 0x01010101) != 0) softmax.spoil();
      });
      if (left.end - left.begin <= tile_keys) {
        if (left.end - left.begin < tile_keys) keys.clear_from(left.end - left.begin);
        finish(segment, softmax, scores, rescale);
      }
      own_rescale() = {rescale[0], rescale[1]};
      const uint32_t to = shared_address(keys.at(first_row_ + acc_row(0), mla_latent + acc_column(0)));
      QC_UNROLL
      for (int e = 0; e < tile_keys / 2; e += 2) {
        void* const pair = __cvta_shared_to_generic((to ^ e / 4 * 16) + acc_half(e) * 8 * box_row_bytes);
        *static_cast<uint32_t*>(pair) = BF16::pack(scores[e], scores[e + 1]);
      }
      fence_async_proxy();
      ring_.advance();
    } while ((left.begin += tile_keys) < left.end);
    pass_previous_stage();
  }

 private:
  // While the adders still store the last segment.
  QC_DEVICE void fill_ring(const Segment& segment) const {
    const KeyRange keys = segment.keys;
    const PageEntry entries[] = {look_up(segment, keys.begin), look_up(segment, keys.begin + tile_keys)};
    Ring coming = ring_;
    coming.wait_empty();
    copy(maps_.q, {segment.rows.sequence.batch, segment.rows.first + first_row_, 0}, coming);
    QC_UNROLL
    for (int i = 0; i < 2; ++i) {
      if (i > 0 && keys.begin + tile_keys >= keys.end) break;
      coming.advance();
      coming.wait_empty();
      load(entries[i], segment, coming);
    }
  }

  QC_DEVICE void pass_previous_stage() const {
    __syncwarp();
    if (lane_index() < releasing_lanes) weighed((ring_.stage() == 0 ? stages : ring_.stage()) - 1).arrive();
  }

  QC_DEVICE void take_queries(uint32_t (&q)[held_steps][4]) {
    ring_.wait_full();
    QC_UNROLL
    for (int step = steps - 1; step >= 0; --step) {
      uint32_t(&words)[4] = q[step % held_steps];
      load_matrices(
          words,
          shared_address(
              tile(ring_.stage()).at(first_row_ + lane_index() % 16, 16 * step + lane_index() / 16 * 8)));
      QC_UNROLL
      for (int i = 0; i < (step < held_steps ? 0 : 4); ++i)
        shared_.last_queries[step - held_steps][first_row_ / 8 + i % 2][i / 2][lane_index()] = words[i];
    }
    fence_async_proxy();
    sync_threads<warpgroup_barriers>(128);
    ring_.advance();
  }

  // An operand with no swizzle, whose matrices lie 128 bytes apart along a row and 256 down a column.
  [[nodiscard]] QC_DEVICE uint64_t last_queries(int step) const {
    const uint32_t first = (shared_address(shared_.last_queries) & 0x3FFFF) / 16 | 128 / 16 << 16;
    return (uint64_t{256 / 16} << 32 | first) + (step - held_steps) * sizeof shared_.last_queries[0] / 16;
  }

  // At the last tile. For a whole sequence, its weights and rescaling take in the softmax's divisor.
  QC_DEVICE void finish(const Segment& segment, const RunningSoftmax& softmax, Scores& weights,
                        float (&rescale)[2]) const {
    if (!is_whole(segment)) return segment.part().store_masses(softmax, first_row_);
    float factors[2];
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      const RowPlace place = segment.rows.place(problem_, first_row_ + acc_row(half));
      const RowTotal total = softmax.mass(half).with_sink(problem_.scoring.sink(place.head));
      if (place.exists() && problem_.lse.present()) problem_.log_sum(place) = total.lse;
      rescale[half] *= factors[half] = total.factor;
    }
    RunningSoftmax::rescale_acc(weights, factors);
  }
};

class LatentAdder : LatentStages {
  static constexpr int columns = mla_latent / 2;

 public:
  QC_DEVICE LatentAdder(const LatentStages& shared, int half) : LatentStages(shared), half_(half) {}

  QC_DEVICE void attend(const Segment& segment) {
    const int end = segment.keys.end;
    int first = segment.keys.begin;
    // Passes a stage on to the tile from `next` on.
    const auto use_stage = [&](int next, auto body) {
      const PageEntry entry = loads() ? look_up(segment, next) : PageEntry{};
      weighed(ring_.stage()).wait(parity_);
      body();
      ring_.release();
      if (loads() && next < end) {
        ring_.empty(ring_.stage()).wait(parity_);
        load(entry, segment, ring_);
      }
      ring_.advance();
      parity_ ^= ring_.stage() == 0;
    };
    use_stage(first + 2 * tile_keys, [] {});  // the queries'
    float acc[columns / 2];
    QC_ROLLED
    do {
      use_stage(first + stages * tile_keys, [&] { add_values(acc, first > segment.keys.begin); });
    } while ((first += tile_keys) < end);
    is_whole(segment) ? store_output(acc, segment.rows)
                      : segment.part().store_acc(acc, first_row_, half_ * columns);
  }

 private:
  [[nodiscard]] QC_DEVICE bool loads() const { return half_ == 1; }

  QC_DEVICE void add_values(float (&acc)[columns / 2], bool keep) const {
    const float2 rescale = own_rescale();
    if (__any_sync(~0U, rescale.x != 1 || rescale.y != 1))
      RunningSoftmax::rescale_acc(acc, {rescale.x, rescale.y});
    const Tile all = tile(ring_.stage()), values{all.at(0, 0) + half_ * columns / 64 * Tile::box_bytes};
    wgmma_fence();
    QC_UNROLL
    for (int step = 0; step < tile_keys / 16; ++step)
      wgmma(Untransposed<BF16>{}, acc, all.columns(mla_latent / 16 + step), values.rows(step),
            keep || step > 0);
    wgmma_commit();
    wgmma_wait<0>();
    pin_acc(acc);
  }

  QC_DEVICE void store_output(const float (&acc)[columns / 2], const QueryRows& rows) const {
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      const RowPlace place = rows.place(problem_, first_row_ + acc_row(half));
      uint4* const to =
          reinterpret_cast<uint4*>(problem_.output(place).data) + half_ * columns / 8 + lane_index() % 4;
      QC_UNROLL
      for (int e = 2 * half; e < columns / 2; e += 16) {
        uint32_t pairs[4];
        QC_UNROLL
        for (int i = 0; i < 4; ++i) pairs[i] = BF16::pack(acc[e + 4 * i], acc[e + 4 * i + 1]);
        transpose_in_quad(pairs);
        if (place.exists()) to[e / 16 * 4] = {pairs[0], pairs[1], pairs[2], pairs[3]};
      }
    }
  }

  int half_;
  uint32_t parity_ = 0;
};

// The memory idles while a block finds its first segment. This is the one that equal lengths would give.
QC_DEVICE void prefetch_queries(const AttentionProblem& problem, const DecodeSchedule& schedule) {
  const auto worker = static_cast<int>(blockIdx.x);
  const int split = schedule.by_head_groups.quotient(worker);
  const int batch = schedule.by_splits_per_sequence.quotient(split) * schedule.sequences_per_split;
  constexpr int lines = 2 * HopperLatent::width / 128, rows = HopperLatent::head_rows;
  for (auto i = static_cast<int>(threadIdx.x); i < rows * lines; i += 32 * PipelinedLatent::warps) {
    const int head = (worker - split * schedule.head_groups) * rows + i / lines;
    if (batch < problem.queries.count && head < problem.group)
      prefetch_line(problem.q.row({batch, 0, head}).data + i % lines * 128);
  }
}
#endif

static __global__ void __launch_bounds__(32 * PipelinedLatent::warps, 1)
    latent_decode_pipeline_sm90(const __grid_constant__ AttentionProblem problem,
                                const __grid_constant__ DecodeSchedule schedule,
                                const __grid_constant__ LatentMaps maps) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  let_next_kernel_start();
  const LatentStages stages(problem, maps, dynamic_shared());
  const int warpgroup = warp_index() / 4;
  if (warp_index() == 0) stages.init();
  if (threadIdx.x == 32) prefetch_map(maps.q);
  if (threadIdx.x == 64) prefetch_map(maps.cache);
  prefetch_parameter(problem);
  prefetch_parameter(schedule);
  prefetch_queries(problem, schedule);
  __syncthreads();
  wait_for_previous_kernel();
  LatentStages::Segment segment(problem, schedule, blockIdx.x);
  if (warpgroup == 0) {
    grow_registers<184>();
    for (LatentScorer scorer(stages); segment.next();) scorer.attend(segment);
  } else {
    shrink_registers<160>();
    for (LatentAdder adder(stages, warpgroup - 1); segment.next();) adder.attend(segment);
  }
#endif
}

}  // namespace qc::serving
