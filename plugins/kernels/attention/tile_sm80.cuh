// Attention by tiles, for Ampere and later. A block keeps up to 128 rows of queries and walks over the keys
// that they see. V arrives while the scores are computed, and the next K while they weigh V.
#pragma once

#include <kernels/attention/key_tiles.cuh>
#include <kernels/attention/launch.hpp>
#include <kernels/attention/outputs.cuh>

namespace qc::kernels {

template <int Width>
struct AttentionTile {
  static constexpr int warps = 4;
  static constexpr int warp_tiles = Width <= 128 ? 2 : 1;  // of 16 rows
  static constexpr int rows = warps * 16 * warp_tiles;
  static constexpr int keys = Width <= 128 ? 64 : Width <= 256 ? 32 : 16;
  static constexpr int value_width = smaller(Width, widest_values);
  static constexpr int key_bytes = keys * SharedTile<Width>::stride;
  static constexpr int shared_bytes =
      (rows + keys) * SharedTile<Width>::stride + keys * SharedTile<value_width>::stride;
};

// The main loop takes such keys for hidden ones. Finding them again afterwards keeps this out of its way.
template <int Tiles>
QC_DEVICE void spoil_readers_of_bad_pages(const AttentionProblem& problem, const QueryRows& rows,
                                          RunningSoftmax (&softmax)[Tiles]) {
  const KeyRange range = rows.keys(problem);
  QC_ROLLED
  for (int first = range.begin; first < range.end; first += 32) {
    CachedKeys<32> keys(problem, rows, first, range.end);
    keys.check(problem, rows, problem.faults);
    const uint64_t bad = keys.in_bad_pages();
    QC_UNROLL
    for (RunningSoftmax& each : softmax) each.spoil_rows_that_see(problem.scoring, first, bad);
  }
}

template <class T, int Width, template <int> class KeyTile, bool Plain>
QC_DEVICE void attend_by_tiles(const AttentionProblem& problem, const QueryRows& rows) {
  using Shape = AttentionTile<Width>;
  constexpr int tiles = Shape::warp_tiles;
  constexpr int warp_keys = Shape::keys / Shape::warps;
  const int warp = warp_index();
  const int first_row = 16 * tiles * warp;
  const SharedTile<Width> q{dynamic_shared()};
  const SharedTile<Width> k = q.from(Shape::rows);
  const SharedTile<Shape::value_width> v{k.from(Shape::keys).bytes};
  // A score is an exponent, so rounding a packed key would show. What that loses has a tile after the values.
  const bool has_remainders = !Plain && KeyTile<Shape::keys>::may_be_packed && problem.k.is_packed();
  const int remainders = has_remainders ? 2 * Shape::key_bytes : 0;
  constexpr bool is_general = !Plain && !KeyTile<Shape::keys>::may_be_packed;
  const auto masked = [&](int tile) { return MaskedRows<is_general>{problem, rows, first_row + 16 * tile}; };
  const KeyRange range = uniform_range(masked(0).keys());

  load_queries<T, 16 * tiles, Width, Plain, is_general>(q, problem, rows, first_row);
  KeyTile<Shape::keys> keys(problem, rows, range.begin, range.end);
  keys.check(problem, rows, {});
  keys.template load<T, warp_keys, Plain>(k, problem.k, warp * warp_keys, remainders);
  RunningSoftmax softmax[tiles];
  QC_UNROLL
  for (int i = 0; i < tiles; ++i) {
    softmax[i].start(problem, rows, first_row + 16 * i, Plain);
    masked(i).start(softmax[i]);
  }
  float acc[tiles][Shape::value_width / 2] = {};
  bool met_bad_page = false;

  QC_ROLLED
  for (int first = range.begin; first < range.end; first += Shape::keys) {
    const KeyTile<Shape::keys> next(problem, rows, first + Shape::keys, range.end);
    wait_for_all_copies();
    __syncthreads();
    keys.template load<T, warp_keys, Plain>(v, problem.v, warp * warp_keys, 0);
    float scores[tiles][Shape::keys / 2] = {};
    QC_ROLLED
    for (int offset = 0; offset <= remainders; offset += 2 * Shape::key_bytes)
      add_row_products<T, Width>(scores, q.from(first_row), {k.bytes + offset});
    const uint64_t present = keys.present();
    met_bad_page |= keys.is_own_page_bad();
    QC_UNROLL
    for (int i = 0; i < tiles; ++i) {
      float rescale[2];
      softmax[i].weigh(problem.scoring, scores[i], first, range.end, rescale, present, masked(i));
      RunningSoftmax::rescale_acc(acc[i], rescale);
    }
    wait_for_all_copies();
    __syncthreads();
    keys = next;
    keys.check(problem, rows, {});
    if (first + Shape::keys < range.end)
      keys.template load<T, warp_keys, Plain>(k, problem.k, warp * warp_keys, remainders);
    add_weighted_rows<T>(acc, scores, v);
  }
  wait_for_all_copies();
  if (KeyTile<Shape::keys>::may_be_packed && __any_sync(~0U, met_bad_page))
    spoil_readers_of_bad_pages(problem, rows, softmax);
  QC_UNROLL
  for (int i = 0; i < tiles; ++i)
    store_outputs<T, Plain, is_general>(problem, rows, first_row + 16 * i, softmax[i], acc[i]);
}

template <class T, int Width, template <int> class KeyTile, bool Plain>
__global__ void __launch_bounds__(32 * AttentionTile<Width>::warps)
    attention_tile_sm80(const __grid_constant__ AttentionProblem problem) {
  constexpr int tile_rows = AttentionTile<Width>::rows;
  let_next_kernel_start();
  wait_for_previous_kernel();
  mark_stray_outputs(problem);
  const PartOfHead part(problem, problem.group, tile_rows, blockIdx.x);
  // The last rows see the most keys, so they start first.
  const int tiles = ceil_div(part.sequence.queries.count * problem.group, tile_rows);
  if (part.index < 0 || part.index >= tiles) return;
  attend_by_tiles<T, Width, KeyTile, Plain>(
      problem,
      QueryRows::of(problem, part.sequence, part.kv_head, (tiles - 1 - part.index) * tile_rows, tile_rows));
}

template <template <int> class KeyTile>
class AmpereAttention {
 public:
  AmpereAttention(const Planning& planning, const AttentionProblem& planned) {
    const int length = larger(planned.q.length, planned.v.length);
    constexpr int widest = KeyTile<32>::may_be_packed ? 256 : 512;
    with_width<64, 128, 256, widest>(
        length, [&](auto width) { general_.template plan<width(), false>(planning, planned); });
    if (length > 128) return;
    with_width<64, 96, 128>(length,
                            [&](auto width) { plain_.template plan<width(), true>(planning, planned); });
  }

  [[nodiscard]] int compiled_arch() const { return general_.function.compiled_arch(); }

  void launch(const Call& call, const AttentionProblem& problem) const {
    const Form& form =
        problem.is_plain(plain_.width, plain_.width) && !problem.is_masked_or_mixed() ? plain_ : general_;
    Grid grid = form.grid;
    grid.blocks.x = count_parts(problem, problem.queries, problem.group, form.rows);
    form.function.launch(call, grid, problem);
  }

 private:
  struct Form {
    GpuKernel<AttentionProblem> function;
    int width = 0, rows = 0;
    Grid grid{};

    template <int Width, bool Plain>
    void plan(const Planning& planning, const AttentionProblem& planned) {
      using Shape = AttentionTile<Width>;
      const auto kernel = planned.dtype == QC_F16 ? attention_tile_sm80<F16, Width, KeyTile, Plain>
                                                  : attention_tile_sm80<BF16, Width, KeyTile, Plain>;
      *this = {{planning, kernel, true},
               Width,
               Shape::rows,
               {{},
                32 * Shape::warps,
                Shape::shared_bytes + (planned.k.is_packed() ? Shape::key_bytes : 0),
                1,
                true}};
    }
  };

  Form general_, plain_;
};

}  // namespace qc::kernels
