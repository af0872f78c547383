// A consumer of Hopper's forward kernel: a warpgroup that takes 64 rows of queries through their keys.
// Consumers take turns at the tensor cores, so that one's softmax runs beside another's products.
#pragma once

#include <kernels/attention/outputs.cuh>
#include <kernels/attention/query_queue_sm90.cuh>
#include <kernels/attention/wgmma_forms_sm90.cuh>

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace qc::kernels {

template <class T, class Source>
class ForwardConsumer {
  using Shape = ForwardShape<Source>;
  static constexpr bool is_plain = Source::is_plain, is_masked = !is_plain && !Source::is_cached;
  using Masked = MaskedRows<is_masked>;
  using Queries = uint32_t[larger(+Shape::loaded_steps, 1)][4];
  using Scores = float[Shape::keys / 2];
  using Weights = uint32_t[Shape::keys / 16][4];
  using Accumulators = float[Shape::value_width / 2];

 public:
  QC_DEVICE ForwardConsumer(const AttentionProblem& problem, typename Shape::Shared& shared, int warp)
      : problem_(problem),
        shared_(shared),
        warp_(warp),
        queue_(shared, warp / 4),
        keys_(shared_address(shared.key_barriers), Shape::stages),
        values_(shared_address(shared.value_barriers), Shape::stages) {}

  QC_DEVICE void run() {
    if (warp_ / 4 == Shape::consumers - 1) pass_turn();
    QC_ROLLED
    while (true) {
      const QueryTile& tile = queue_.take();
      if (uniform(tile.rows.count) == 0) break;
      const KeyRange range = uniform_range(tile.keys);
      RunningSoftmax softmax;
      softmax.start(problem_, tile.rows, 16 * warp_, is_plain);
      Masked{problem_, tile.rows, 16 * warp_}.start(softmax);
      if (range.begin < range.end) {
        Accumulators acc;
        Shape::overlaps ? attend_overlapped(tile.rows, range, softmax, acc)
                        : attend_in_order(tile.rows, range, softmax, acc);
        store_aligned_outputs<T, is_plain, is_masked>(problem_, tile.rows, 16 * warp_, softmax, acc);
      } else {
        queue_.release_queries();
        store_outputs_without_keys<is_plain>(problem_, tile.rows, 16 * warp_, softmax);
      }
      __syncwarp();  // or ptxas takes the whole loop for divergent, and uses no uniform registers in it
    }
    if (warp_ < 4) await_turn();
  }

 private:
  // It starts the scores of one tile of keys before it weighs the values of the last.
  QC_DEVICE void attend_overlapped(const QueryRows& rows, KeyRange range, RunningSoftmax& softmax,
                                   Accumulators& acc) {
    Queries q;
    Scores scores;
    Weights weights;
    float rescale[2];
    load_queries(q);
    if (Shape::holds_queries) queue_.release_queries();
    score_alone(q, scores);
    weigh(rows, range, softmax, scores, rescale);
    round_weights(scores, weights);

    int first = range.begin + Shape::keys;
    if (first < range.end) keys_.wait_full();
    QC_ROLLED
    for (; first < range.end; first += Shape::keys) {
      await_turn();
      start_scores(q, scores);
      values_.wait_full();
      start_acc(weights, acc, first > range.begin + Shape::keys);
      pass_turn();
      look_for_holes();
      finish<1>(keys_, scores);
      const bool has_moved = weigh(rows, {first, range.end}, softmax, scores, rescale);
      if (softmax.after_weights(first + Shape::keys < range.end)) keys_.wait_full();
      finish<0>(values_, acc);
      if (has_moved) RunningSoftmax::rescale_acc(acc, rescale);
      round_weights(scores, weights);
    }
    add_values_alone(rows, first - Shape::keys, weights, acc, first > range.begin + Shape::keys);
  }

  // This needs fewer registers, which leaves room for a third consumer.
  QC_DEVICE void attend_in_order(const QueryRows& rows, KeyRange range, RunningSoftmax& softmax,
                                 Accumulators& acc) {
    int first = range.begin;
    QC_ROLLED
    do {
      Queries q;
      Scores scores;
      Weights weights;
      float rescale[2];
      load_queries(q);
      score_alone(q, scores);
      if (weigh(rows, {first, range.end}, softmax, scores, rescale))
        RunningSoftmax::rescale_acc(acc, rescale);
      round_weights(scores, weights);
      add_values_alone(rows, first, weights, acc, first > range.begin);
    } while ((first += Shape::keys) < range.end);
  }

  QC_DEVICE void await_turn() const {
    if (Shape::takes_turns) sync_at(turn_barriers + warp_ / 4, 256);
  }
  QC_DEVICE void pass_turn() const {
    const int next = warp_ / 4 + 1 < Shape::consumers ? warp_ / 4 + 1 : 0;
    if (Shape::takes_turns) signal_at(turn_barriers + next, 256);
  }

  QC_DEVICE void load_queries(Queries& q) const {
    const int row = warp_ % 4 * 16 + lane_index() % 16;
    QC_UNROLL
    for (int step = 0; step < Shape::loaded_steps; ++step)
      load_matrices(q[step], shared_address(queue_.queries().at(row, 16 * step + lane_index() / 16 * 8)));
  }

  QC_DEVICE void score_alone(const Queries& q, Scores& scores) {
    keys_.wait_full();
    await_turn();
    start_scores(q, scores);
    pass_turn();
    look_for_holes();
    finish<0>(keys_, scores);
  }

  QC_DEVICE void add_values_alone(const QueryRows& rows, int first, const Weights& weights, Accumulators& acc,
                                  bool keep) {
    values_.wait_full();
    if (!Source::is_cached && problem_.is_ragged() && first + Shape::keys > rows.sequence.keys.count)
      value_tile().clear_from(rows.sequence.keys.count - first);
    start_acc(weights, acc, keep);
    finish<0>(values_, acc);
  }

  QC_DEVICE void look_for_holes() {
    if (!Source::is_cached) return;
    const auto* absent = reinterpret_cast<const uint32_t*>(shared_.holes[steps_ % Shape::hole_slots].absent);
    uint32_t any = 0;
    QC_UNROLL
    for (int word = 0; word < Shape::keys / 32; ++word) any |= absent[word];
    has_holes_ = any != 0;
  }

  // For the first tile of the keys that are `left`. See weigh_lazily.
  QC_DEVICE bool weigh(const QueryRows& rows, KeyRange left, RunningSoftmax& softmax, Scores& scores,
                       float (&rescale)[2]) {
    if (!Shape::holds_queries && left.begin + Shape::keys >= left.end) queue_.release_queries();
    const Holes& holes = shared_.holes[steps_++ % Shape::hole_slots];
    const auto mask = [&](Scores& /*the same*/, int first_key, float scale) {
      Masked{problem_, rows, 16 * warp_}(scores, first_key, scale);
      if (has_holes_) hide_holes(holes, first_key, softmax, scores);
    };
    return softmax.weigh_lazily(problem_.scoring, scores, left, rescale, has_holes_, mask);
  }

  QC_DEVICE void hide_holes(const Holes& holes, int first_key, RunningSoftmax& softmax,
                            Scores& scores) const {
    QC_ROLLED
    for (int i = 0; i < Shape::keys / 16; ++i)
      softmax.spoil_rows_that_see(problem_.scoring, first_key + 16 * i, holes.in_bad_pages[i]);
    QC_UNROLL
    for (int e = 0; e < Shape::keys / 2; ++e) {
      if ((holes.absent[e / 8] >> acc_column(0) >> (e % 8 / 4 * 8 + e % 2) & 1) != 0) scores[e] = -INFINITY;
    }
  }

  QC_DEVICE void start_scores(const Queries& q, Scores& scores) const {
    // The quotient is 0. Without it every step's descriptor would be worked out once, and take two registers.
    const typename Shape::Queries queries{queue_.queries().data +
                                          1024 * (static_cast<uint32_t>(keys_.stage()) / 8)};
    const auto add = [&](auto type, typename Shape::Keys keys, bool keep) {
      if constexpr (Shape::loaded_steps > 0) {
        QC_UNROLL
        for (int step = 0; step < Shape::loaded_steps; ++step)
          wgmma(type, scores, q[step], keys.columns(step), keep || step > 0);
      }
      QC_UNROLL
      for (int step = Shape::loaded_steps; step < Shape::key_width / 16; ++step)
        wgmma(type, scores, queries.columns(step), keys.columns(step), keep || step > 0);
    };
    uint8_t* const stage = shared_.keys[keys_.stage()];
    wgmma_fence();
    add(T{}, {stage}, false);
    if constexpr (Shape::key_parts == 2) add(Negated<T>{}, {stage + Shape::Keys::bytes}, true);
    wgmma_commit();
  }

  [[nodiscard]] QC_DEVICE typename Shape::Values value_tile() const {
    return {shared_.values[values_.stage()]};
  }

  QC_DEVICE void start_acc(const Weights& weights, Accumulators& acc, bool keep) const {
    wgmma_fence();
    QC_UNROLL
    for (int step = 0; step < Shape::keys / 16; ++step)
      wgmma(Untransposed<T>{}, acc, weights[step], value_tile().rows(step), keep || step > 0);
    wgmma_commit();
  }

  template <int Pending, int Count>
  QC_DEVICE static void finish(Ring& ring, float (&results)[Count]) {
    wgmma_wait<Pending>();
    pin_acc(results);
    ring.release();
    ring.advance();
  }

  QC_DEVICE static void round_weights(const Scores& scores, Weights& weights) {
    QC_UNROLL
    for (int step = 0; step < Shape::keys / 16; ++step) acc_as_operand<T>(scores, step, weights[step]);
  }

  const AttentionProblem& problem_;
  typename Shape::Shared& shared_;
  int warp_;
  QueryQueue<Shape> queue_;
  Ring keys_, values_;
  uint32_t steps_ = 0;  // tiles of keys so far
  bool has_holes_ = false;
};

}  // namespace qc::kernels
#endif
