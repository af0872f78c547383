// Attention on Hopper.
//
//   K, V: global -TMA-> rings --+
//   Q:    global -> registers --+-> wgmma -> scores -> softmax -> wgmma -> accumulators -> o
//
// A block stays on its SM and takes tiles of 128 rows in turn. Its two warpgroups take turns at the tensor
// cores, and each starts the scores of one tile of keys before it weighs the values of the last.
#pragma once

#include <kernels/attention/boxed_tile.cuh>
#include <kernels/attention/key_tiles.cuh>

#include "head_maps.hpp"

namespace qc::attention {

template <int Width>
struct HopperForward {
  static constexpr int rows = 128;
  static constexpr int keys = 128;
  static constexpr int consumer_warps = 8;
  static constexpr int threads = 32 * consumer_warps + 128;
  static constexpr int stages = Width == 64 ? 4 : 3;
  using Tile = BoxedTile<keys, Width>;
  static constexpr int tile_bytes = 2 * stages * Tile::bytes;
  static constexpr int shared_bytes = tile_bytes + 2 * stages * Ring::barrier_bytes_per_stage;
};

struct ForwardWork {
  int32_t parts;
  // Under a mask, which is usually causal, a part is a late tile and an early one. So all cost the same.
  int32_t tiles_per_part;
};

// The last is for a plain problem that is masked or mixed. No form takes all, which would spill registers.
enum class ForwardForm { general, plain, masked };

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <class T, int Width, ForwardForm Form>
class ForwardBlock {
  static constexpr bool is_plain = Form != ForwardForm::general, is_masked = Form == ForwardForm::masked;
  using Shape = HopperForward<Width>;
  using Tile = typename Shape::Tile;
  using Masked = MaskedRows<is_masked>;

 public:
  QC_DEVICE ForwardBlock(const AttentionProblem& problem, ForwardWork work, uint8_t* shared)
      : problem_(problem),
        work_(work),
        shared_(shared),
        keys_(shared_address(shared) + Shape::tile_bytes, Shape::stages),
        values_(shared_address(shared) + (Shape::tile_bytes + Shape::shared_bytes) / 2, Shape::stages) {}

  QC_DEVICE void init_rings() const {
    keys_.init(1, Shape::consumer_warps);
    values_.init(1, Shape::consumer_warps);
  }

  // By a warp. It runs some steps ahead, so the queries reach L2 before they are wanted.
  QC_DEVICE void produce(const TensorMap& k, const TensorMap& v) {
    for_each_tile([&](const QueryRows& rows, KeyRange range) {
      QC_ROLLED
      for (int row = lane_index(); row < rows.count; row += 32) {
        const char* query = problem_.q.row(rows.place(problem_, row)).data;
        prefetch_line(query);
        const int bytes = problem_.q.length * (is_masked ? float_bytes(problem_.q.data.dtype) : 2);
        QC_UNROLL
        for (int at = 128; at < Width * (is_masked ? 4 : 2); at += 128) {
          if (at < bytes) prefetch_line(query + at);
        }
      }
      QC_ROLLED
      for (int first = range.begin; first < range.end; first += Shape::keys) {
        const RowPlace place{rows.sequence.batch, rows.sequence.keys.first + first, rows.kv_head};
        fill(keys_, key_tile(), k, place);
        fill(values_, value_tile(), v, place);
      }
    });
  }

  QC_DEVICE void consume(int warp) {
    is_second_ = warp >= 4;
    if (is_second_) pass_turn();
    for_each_tile([&](const QueryRows& rows, KeyRange range) {
      RunningSoftmax softmax;
      softmax.start(problem_, rows, 16 * warp, is_plain);
      Masked{problem_, rows, 16 * warp}.start(softmax);
      if (range.begin < range.end) return attend(rows, 16 * warp, range, softmax);
      const float zeros[Width / 2] = {};
      store_outputs<T, is_plain, is_masked>(problem_, rows, 16 * warp, softmax, zeros);
    });
    if (!is_second_) await_turn();
  }

 private:
  using Weights = uint32_t[Shape::keys / 16][4];

  template <class Body>
  QC_DEVICE void for_each_tile(Body body) const {
    QC_ROLLED
    for (int number = blockIdx.x; number < work_.parts; number += gridDim.x) {
      const PartOfHead part(problem_, problem_.group, work_.tiles_per_part * Shape::rows, number);
      const int late = ceil_div(part.sequence.queries.count * problem_.group, +Shape::rows) - 1 - part.index;
      const int least = work_.tiles_per_part == 2 ? part.index : 0;
      if (part.index < 0 || late < least) continue;
      QC_ROLLED
      for (int tile = late;; tile = least) {
        const QueryRows rows =
            QueryRows::of(problem_, part.sequence, part.kv_head, tile * Shape::rows, Shape::rows);
        body(rows, uniform_range(Masked{problem_, rows, 0}.keys()));
        if (work_.tiles_per_part == 1 || tile == least) break;
      }
    }
  }

  [[nodiscard]] QC_DEVICE Tile key_tile() const { return {shared_ + keys_.stage() * Tile::bytes}; }
  [[nodiscard]] QC_DEVICE Tile value_tile() const {
    return {shared_ + (Shape::stages + values_.stage()) * Tile::bytes};
  }

  QC_DEVICE void fill(Ring& ring, Tile tile, const TensorMap& map, RowPlace place) const {
    ring.wait_empty();
    if (elect_one()) {
      ring.full().arrive_expecting(Tile::bytes);
      tile.copy(map, problem_.is_ragged(), place, ring.full());
    }
    __syncwarp();
    ring.advance();
  }

  QC_DEVICE void await_turn() const {
    is_second_ ? sync_threads<second_turn_barrier>(256) : sync_threads<first_turn_barrier>(256);
  }
  QC_DEVICE void pass_turn() const {
    is_second_ ? signal_threads<first_turn_barrier>(256) : signal_threads<second_turn_barrier>(256);
  }

  QC_DEVICE void attend(const QueryRows& rows, int first_row, KeyRange range, RunningSoftmax& softmax) {
    uint32_t q[Width / 16][4];
    load_operand(rows, first_row, q);
    float scores[Shape::keys / 2];
    float acc[Width / 2];
    float rescale[2];
    Weights weights;
    const auto weigh = [&](int first_key) {
      softmax.weigh(problem_.scoring, scores, first_key, range.end, rescale, ~uint64_t{0},
                    Masked{problem_, rows, first_row});
    };

    keys_.wait_full();
    await_turn();
    start_scores(q, scores);
    pass_turn();
    finish<0>(keys_, scores);
    weigh(range.begin);
    round_weights(scores, weights);

    int first = range.begin + Shape::keys;
    if (first < range.end) keys_.wait_full();
    QC_ROLLED
    for (; first < range.end; first += Shape::keys) {
      values_.wait_full();
      await_turn();
      start_scores(q, scores);
      start_acc(weights, acc, first > range.begin + Shape::keys);
      pass_turn();
      finish<1>(keys_, scores);
      weigh(first);
      // Without a branch here, ptxas would wait for the accumulators before it takes the exponentials.
      pin_acc(scores);
      if (first + Shape::keys < range.end) keys_.wait_full();
      finish<0>(values_, acc);
      RunningSoftmax::rescale_acc(acc, rescale);
      round_weights(scores, weights);
    }

    values_.wait_full();
    if (problem_.is_ragged() && first > rows.sequence.keys.count)
      value_tile().clear_from(rows.sequence.keys.count - (first - Shape::keys));
    start_acc(weights, acc, first > range.begin + Shape::keys);
    finish<0>(values_, acc);
    store_outputs<T, is_plain, is_masked>(problem_, rows, first_row, softmax, acc);
  }

  QC_DEVICE void load_operand(const QueryRows& rows, int first_row, uint32_t (&q)[Width / 16][4]) const {
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      const char* row =
          problem_.q.row(rows.place(problem_, smaller(first_row + acc_row(half), rows.count - 1))).data;
      const auto load_pairs = [&](auto load) {
        QC_UNROLL
        for (int octet = 0; octet < Width / 8; ++octet) {
          q[octet / 2][octet % 2 * 2 + half] =
              is_plain || 8 * octet < problem_.q.length ? load(4 * octet + lane_index() % 4) : 0;
        }
      };
      if (!is_masked || problem_.q.data.dtype != QC_F32) {
        load_pairs([&](int pair) { return reinterpret_cast<const uint32_t*>(row)[pair]; });
      } else {
        load_pairs([&](int pair) {
          const float2 values = reinterpret_cast<const float2*>(row)[pair];
          return T::pack(values.x, values.y);
        });
      }
    }
  }

  QC_DEVICE void start_scores(const uint32_t (&q)[Width / 16][4], float (&scores)[Shape::keys / 2]) const {
    wgmma_fence();
    QC_UNROLL
    for (int step = 0; step < Width / 16; ++step)
      wgmma(T{}, scores, q[step], key_tile().columns(step), step > 0);
    wgmma_commit();
  }

  QC_DEVICE void start_acc(const Weights& weights, float (&acc)[Width / 2], bool keep) const {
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

  QC_DEVICE static void round_weights(const float (&scores)[Shape::keys / 2], Weights& weights) {
    QC_UNROLL
    for (int step = 0; step < Shape::keys / 16; ++step) acc_as_operand<T>(scores, step, weights[step]);
  }

  const AttentionProblem& problem_;
  ForwardWork work_;
  uint8_t* shared_;
  Ring keys_, values_;
  bool is_second_ = false;
};
#endif

template <class T, int Width, ForwardForm Form>
__global__ void __launch_bounds__(HopperForward<Width>::threads, 1)
    attention_tile_sm90(const __grid_constant__ AttentionProblem problem, ForwardWork work,
                        const __grid_constant__ TensorMap k, const __grid_constant__ TensorMap v) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  let_next_kernel_start();
  ForwardBlock<T, Width, Form> block(problem, work, dynamic_shared());
  const int warp = warp_index();
  if (warp == 0) block.init_rings();
  __syncthreads();
  wait_for_previous_kernel();
  mark_stray_outputs(problem);
  if (warp >= HopperForward<Width>::consumer_warps) {
    shrink_registers<40>();
    if (warp == HopperForward<Width>::consumer_warps) block.produce(k, v);
  } else {
    grow_registers<232>();
    block.consume(warp);
  }
#endif
}

}  // namespace qc::attention
