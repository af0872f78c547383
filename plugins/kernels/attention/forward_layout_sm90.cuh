// The shape of Hopper's forward kernel, and what its producers hand to its consumers in shared memory.
#pragma once

#include <kernels/attention/boxed_tile.cuh>
#include <kernels/attention/softmax.cuh>

namespace qc::kernels {

struct ForwardConfig {
  int keys;  // in a tile
  int stages;
  int query_stages = 1;
  int consumers = 2;  // warpgroups, of 64 rows each
  int producer_registers = 40;
  int loaded_columns = 0;  // of q, into registers. wgmma reads the others from shared memory.
  bool overlaps = true;    // A consumer's softmax runs beside its own product with the last values.
  bool takes_turns = true;
  bool has_remainders = false;  // A second tile holds what the keys gained by rounding.
  int scratch_bytes = 0;        // of each producer warp
};

// The work of one consumer.
struct QueryTile {
  QueryRows rows;  // of all consumers
  KeyRange keys;
};

// The keys of a tile that a cache does not have, as bits.
struct alignas(16) Holes {
  uint16_t absent[8];
  uint16_t in_bad_pages[8];  // They are absent too, but a query that would see one gets NaN.
};

// See forward_sm90.cuh for a Source.
template <class Source>
struct ForwardShape {
  static constexpr int key_width = Source::key_width, value_width = Source::value_width;
  static constexpr int keys = Source::config.keys, stages = Source::config.stages;
  static constexpr int consumers = Source::config.consumers, query_stages = Source::config.query_stages;
  static constexpr int loaded_steps = Source::config.loaded_columns / 16;
  static constexpr bool overlaps = Source::config.overlaps, takes_turns = Source::config.takes_turns;
  static constexpr int key_parts = Source::config.has_remainders ? 2 : 1;
  static constexpr int scratch_bytes = Source::config.scratch_bytes;

  // Only the overlapping loop keeps queries in registers from one tile of keys to the next. In the other,
  // ptxas 13.0 may give their registers to the weights, which spoils the results.
  static constexpr bool holds_queries = overlaps && 16 * loaded_steps == key_width;

  static constexpr int rows = 64 * consumers;
  static constexpr int threads = 128 * (consumers + 1);
  static constexpr int producer_registers = Source::config.producer_registers;
  static constexpr int consumer_registers =
      (65536 / threads / 8 * 8 * (consumers + 1) - producer_registers) / consumers / 8 * 8;

  using Queries = BoxedTile<64, key_width>;
  using Keys = BoxedTile<keys, key_width>;
  using Values = BoxedTile<keys, value_width>;

  // A consumer reads these two after it has released their stages, so there are more of them than stages.
  static constexpr int tile_slots = query_stages + 1, hole_slots = 8;
  static_assert(stages + 3 <= hole_slots,
                "Holes are also written up to two tiles before their stage is free");

  struct alignas(16) Shared {  // The scratch follows.
    uint8_t queries[consumers][query_stages][Queries::bytes];
    uint8_t keys[stages][key_parts * Keys::bytes];
    uint8_t values[stages][Values::bytes];
    Holes holes[hole_slots];
    uint8_t key_barriers[stages * Ring::barrier_bytes_per_stage];
    uint8_t value_barriers[stages * Ring::barrier_bytes_per_stage];
    uint8_t query_barriers[consumers][query_stages * Ring::barrier_bytes_per_stage];
    QueryTile tiles[consumers][tile_slots];
  };

  static constexpr int shared_bytes = sizeof(Shared) + 4 * scratch_bytes;
  static_assert(shared_bytes <= 227 * 1024, "the stages do not fit in a Hopper block's shared memory");
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// A producer warp that wrote a stage itself, or by copy_async, says that wgmma may read it. Such a warp
// counts for `releasing_lanes` arrivals.
QC_DEVICE void publish(Ring& ring) {
  fence_async_proxy();
  __syncwarp();
  if (lane_index() < releasing_lanes) ring.full().arrive();
  ring.advance();
}
#endif

}  // namespace qc::kernels
