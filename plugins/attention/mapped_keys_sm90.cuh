// Unpaged keys and values for Hopper's forward kernel, by the copy engine.
#pragma once

#include <kernels/attention/forward_layout_sm90.cuh>

#include "head_maps.hpp"

namespace qc::attention {

// Tiles are as long as the registers allow without spills.
constexpr ForwardConfig mapped_config(int width, bool plain) {
  // Narrow heads are bound by the softmax, so a third consumer pays.
  if (width == 64 && plain)
    return {.keys = 128, .stages = 4, .query_stages = 2, .consumers = 3, .producer_registers = 32};
  const int registers = plain ? 40 : 72;  // Rounding f32 queries takes more.
  if (width <= 128)
    return {.keys = 128, .stages = 256 / width, .query_stages = 2, .producer_registers = registers};
  if (width == 192) return {.keys = 128, .stages = 2, .producer_registers = registers};
  if (width == 256) return {.keys = plain ? 80 : 64, .stages = 2, .producer_registers = registers};
  return {.keys = 32, .stages = 2, .producer_registers = 72};
}

template <int Width, int ValueWidth, bool Plain>
struct MappedKeys {
  static constexpr int key_width = Width, value_width = ValueWidth;
  static constexpr ForwardConfig config = mapped_config(Width, Plain);
  static constexpr bool is_plain = Plain, is_cached = false;
  static constexpr int arrivals = 1;

  TensorMap k, v;

  MappedKeys(int32_t gpu, const AttentionProblem& problem)
      : k(map_heads(gpu, problem.k, problem.keys, problem.kv_heads, config.keys)),
        v(map_heads(gpu, problem.v, problem.keys, problem.kv_heads, config.keys)) {}

  static bool serves(const AttentionProblem& problem) {
    return can_map(problem.k, problem.keys, problem.kv_heads) &&
           can_map(problem.v, problem.keys, problem.kv_heads);
  }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  // The first warp does it all.
  template <class T, class Shape>
  class Loader {
   public:
    QC_DEVICE Loader(const AttentionProblem& problem, const MappedKeys& maps, typename Shape::Shared& shared,
                     int warp)
        : problem_(problem),
          maps_(maps),
          shared_(shared),
          is_first_(warp == 0),
          keys_(shared_address(shared.key_barriers), Shape::stages),
          values_(shared_address(shared.value_barriers), Shape::stages) {}

    QC_DEVICE void operator()(const QueryTile& tile) {
      if (!is_first_) return;
      const Sequence& sequence = tile.rows.sequence;
      QC_ROLLED
      for (int first = tile.keys.begin; first < tile.keys.end; first += Shape::keys) {
        const RowPlace place{sequence.batch, sequence.keys.first + first, tile.rows.kv_head};
        fill(keys_, typename Shape::Keys{shared_.keys[keys_.stage()]}, maps_.k, place);
        fill(values_, typename Shape::Values{shared_.values[values_.stage()]}, maps_.v, place);
      }
    }

   private:
    template <class Tile>
    QC_DEVICE void fill(Ring& ring, Tile tile, const TensorMap& map, RowPlace place) const {
      ring.wait_empty();
      if (elect_one()) {
        ring.full().arrive_expecting(Tile::bytes);
        tile.copy(map, problem_.is_ragged(), place, ring.full());
      }
      __syncwarp();
      ring.advance();
    }

    const AttentionProblem& problem_;
    const MappedKeys& maps_;
    typename Shape::Shared& shared_;
    bool is_first_;
    Ring keys_, values_;
  };
#endif
};

}  // namespace qc::attention
