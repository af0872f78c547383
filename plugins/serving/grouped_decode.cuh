// paged_decode for caches of few bits with a scale for every 32 values, which are bound by the instructions
// that decode them. So tiles have 32 keys, the queries stay in registers, and a lane takes codes a word at a
// time, in whatever order of columns is cheapest. Keys meet the queries in f16, whatever the dtype.
//
// `Rows` is the cache's format. With g = lane / 4 and t = lane % 4, and for each group of 32 columns:
//
//   key_column(i)     Which is value i of the 8 that a lane has of key g, and of the query of head g.
//   value_column(m)   The first of the two columns that a lane has in accumulator m, for heads 2t and 2t + 1.
//   prepare(q), finish(acc)              May turn the queries into the cache's basis, and the outputs back.
//   heads                                How many share a stage. See grouped_stages.cuh.
//   prefetch, copy_codes, copy_extra     Lane i has the place of key i.
//   score(stage, eight, q)               Of keys 2t and 2t + 1 among those 8, for head g.
//   add_values(stage, sixteen, weights, acc)          The weights are of keys 2t, 2t + 1, 2t + 8 and 2t + 9.
#pragma once

#include "coded_rows.cuh"
#include "decode_schedule.cuh"
#include "grouped_stages.cuh"
#include "query_scale.cuh"

namespace qc::serving {

template <class Rows>
using GroupStages = std::conditional_t<Rows::heads == 1, WarpStages<Rows>, BlockStages<Rows>>;

template <class Rows>
struct GroupedShape {
  static constexpr int warps = 1;
  static constexpr int least_in_block = GroupStages<Rows>::least_in_block;
  static constexpr int most_in_block = GroupStages<Rows>::most_in_block;
  static constexpr int head_rows = 8;
  static constexpr int tile_keys = 32;
  static constexpr int least_tiles = 1;
  static constexpr int workers_per_multiprocessor = Rows::workers_per_multiprocessor;
  static constexpr int value_width = Rows::width;
  static constexpr int shared_bytes = GroupStages<Rows>::shared_bytes;
};

// A lane's part of the query of head g, in f16.
template <class Rows>
struct GroupedQueries {
  static constexpr int count = Rows::width / 4;

  uint32_t pairs[count / 2];
  float factor;                      // QueryScale's
  float starts[count / 16][4] = {};  // of the sums, which so take away the keys' zero

  QC_DEVICE GroupedQueries(const AttentionProblem& problem, const QueryRows& rows, Rows& cache) {
    const RowPlace place = rows.place(problem, smaller(acc_row(0), rows.count - 1));
    const auto* const given = reinterpret_cast<const uint16_t*>(problem.q.row(place).data);
    float values[count];
    QC_UNROLL
    for (int i = 0; i < count; ++i) {
      const uint16_t bits = given[i / 8 * kv_block_length + Rows::key_column(i % 8)];
      values[i] = problem.dtype == QC_F16 ? f16_to_float(bits) : bf16_to_float(bits);
    }
    cache.prepare(values);
    const QueryScale scale(values);
    factor = scale.factor;
    QC_UNROLL
    for (int i = 0; i < count / 2; ++i) pairs[i] = scale.pair(values + 2 * i);
    if constexpr (requires { Rows::negated_key_zeros(); }) {
      QC_UNROLL
      for (int i = 0; i < count / 16; ++i) add_products(starts[i], 2 * i, Rows::negated_key_zeros());
    }
  }

  [[nodiscard]] QC_DEVICE float2 dot(int group, uint4 key) const {
    const float(&start)[4] = starts[group / 2];
    float sums[] = {start[0], start[1], start[2], start[3]};
    add_products(sums, group, key);
    return {sums[group % 2 * 2], sums[group % 2 * 2 + 1]};
  }

 private:
  // The heads fill only half of an operand's rows, so two groups share one.
  QC_DEVICE void add_products(float (&sums)[4], int group, uint4 key) const {
    const uint32_t* const two = pairs + group / 2 * 8;
    F16::mma(sums, {two[0], two[4], two[1], two[5]}, key.x, key.y);
    F16::mma(sums, {two[2], two[6], two[3], two[7]}, key.z, key.w);
  }
};

template <class Rows>
QC_DEVICE void attend_to_groups(const AttentionProblem& problem, const Segments<32>& segment, Rows& cache,
                                GroupStages<Rows>& stages) {
  const QueryRows& rows = segment.rows;
  const KeyRange range = segment.keys;
  bool met_bad_page = false;
  const auto look_up = [&](int first) {
    return problem.table.look_up(rows.sequence.batch, first + lane_index(), first + lane_index() < range.end);
  };
  PageEntry entry = look_up(range.begin);
  // Gives the keys that exist.
  const auto fetch = [&](int first) {
    const RowPlace place = problem.table.place(entry, rows.sequence.batch, rows.kv_head, {});
    entry = look_up(first + 32);
    met_bad_page |= place.is_bad();
    stages.fetch(first < range.end, place);
    return __ballot_sync(~0U, place.exists());
  };
  uint32_t present = fetch(range.begin);
  const GroupedQueries<Rows> q(problem, rows, cache);
  RunningSoftmax softmax;
  softmax.start(problem, rows, 0);
  EightRowAccumulators<Rows::width> acc;
  QC_ROLLED
  for (int first = range.begin; first < range.end; first += 32) {
    const uint32_t next_present = fetch(first + 32);
    stages.use([&](GroupStage stage) {
      float scores[16] = {}, rescale[2];
      QC_UNROLL
      for (int eight = 0; eight < 4; ++eight) {
        const float2 two = cache.score(stage, eight, q);
        scores[4 * eight] = two.x;
        scores[4 * eight + 1] = two.y;
      }
      const auto hide_absent = [&](float(&all)[16], int /*first_key*/, float /*scale*/) {
        QC_UNROLL
        for (int e = 0; e < 16; ++e) {
          if (acc_half(e) == 0 && (present >> acc_column(e) & 1) == 0) all[e] = -INFINITY;
        }
      };
      if (softmax.weigh_lazily(problem.scoring, scores, {first, range.end}, rescale, present != ~0U,
                               hide_absent))
        acc.rescale(rescale[0]);
      QC_UNROLL
      for (int at = 0; at < 16; at += 8)
        cache.add_values(stage, at / 8, {scores[at], scores[at + 1], scores[at + 4], scores[at + 5]}, acc);
    });
    present = next_present;
  }
  if (__any_sync(~0U, met_bad_page)) softmax.spoil();
  const Part part = segment.part();
  part.store_masses<1>(softmax);
  cache.finish(acc);
  acc.store(
      part.rows, [&](int row) { return part.acc(row); }, Rows::value_column);
  problem.faults.check(!met_bad_page, QC_FAULT_INDEX, "block_table", rows.sequence.batch, 0);
}

template <class Rows>
__global__ void __launch_bounds__(32 * Rows::workers_per_multiprocessor, 1)
    grouped_decode(const __grid_constant__ typename Rows::Problem problem,
                   const __grid_constant__ DecodeSchedule schedule) {
  let_next_kernel_start();
  const int worker = blockIdx.x * (blockDim.x / 32) + warp_index();
  GroupStages<Rows> stages(problem);
  prefetch_parameter(problem);
  prefetch_parameter(schedule);
  if (Segments<32> guess(problem, schedule, worker, true); guess.next()) {
    CachedKeys<32> keys(problem, guess.rows, guess.keys.begin, guess.keys.end);
    keys.check(problem, guess.rows, {});
    if (keys.place().exists()) Rows::prefetch(problem, keys.place());
  }
  wait_for_previous_kernel();
  Rows cache(problem, stages.table());
  Segments<32> segment(problem, schedule, worker);
  while (segment.next()) attend_to_groups(problem, segment, cache, stages);
}

}  // namespace qc::serving
