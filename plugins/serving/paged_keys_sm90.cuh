// A 16-bit cache for Hopper's forward kernel. It goes row by row through cp.async, which takes pages of any
// size and leaves zeros for the rows that must not be read.
#pragma once

#include "cache_side_sm90.cuh"

namespace qc::serving {

constexpr ForwardConfig paged_config(int width, bool plain) {
  // Narrow heads are bound by the softmax, so a third consumer pays.
  if (width == 64 && plain)
    return {.keys = 128, .stages = 4, .query_stages = 2, .consumers = 3, .producer_registers = 32};
  if (width == 64) return {.keys = 128, .stages = 4, .query_stages = 2, .producer_registers = 56};
  if (width == 128)
    return {.keys = 128, .stages = 3, .producer_registers = 56, .loaded_columns = plain ? 128 : 0};
  return {.keys = 64, .stages = 2, .producer_registers = 56};
}

template <int Width, bool Plain>
struct PagedKeys {
  static constexpr int key_width = Width, value_width = Width;
  static constexpr ForwardConfig config = paged_config(Width, Plain);
  static constexpr bool is_plain = Plain, is_cached = true;
  static constexpr int arrivals = 2 * releasing_lanes;

  PagedKeys(int32_t /*gpu*/, const AttentionProblem& /*problem*/) {}
  static bool serves(const AttentionProblem& /*problem*/) { return true; }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  template <class T, class Shape>
  class Loader {
    using Side = CacheSide<Shape>;

   public:
    QC_DEVICE Loader(const AttentionProblem& problem, const PagedKeys& /*source*/,
                     typename Shape::Shared& shared, int warp)
        : problem_(problem), side_(problem, shared, warp) {}

    QC_DEVICE void operator()(const QueryTile& tile) {
      PageEntry entries[Side::passes];
      const auto look_up = [&](int first) {
        QC_UNROLL
        for (int pass = 0; pass < Side::passes; ++pass) entries[pass] = side_.look_up(first, pass);
      };
      side_.start(tile);
      look_up(tile.keys.begin);
      QC_ROLLED
      for (int first = tile.keys.begin; first < tile.keys.end; first += Shape::keys) {
        side_.await_stage();
        QC_UNROLL
        for (int pass = 0; pass < Side::passes; ++pass) {
          const GatheredRows rows = side_.locate(first, pass, entries[pass]);
          rows.copy_to<Plain>(side_.rows(pass), problem_.k.length);
        }
        look_up(first + Shape::keys);
        wait_for_all_copies();
        side_.publish_stage();
      }
    }

   private:
    const AttentionProblem& problem_;
    Side side_;
  };
#endif
};

}  // namespace qc::serving
