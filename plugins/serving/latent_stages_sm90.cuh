// The ring that the warpgroups of latent_decode_pipeline_sm90.cuh share.
#pragma once

#include "latent_decode_sm90.cuh"
#include "latent_maps.cuh"

namespace qc::serving {

struct PipelinedLatent : HopperLatent {
  static constexpr int warps = 12;
  static constexpr int stages = 3;
  static constexpr int steps = width / 16, held_steps = 31;  // of the queries. No more fit in registers.

  struct Shared {
    uint8_t tiles[stages][Tile::bytes];
    uint32_t last_queries[steps - held_steps][head_rows / 8][2][32];  // in matrices of 8 x 8
    float2 rescale[stages][head_rows / 2];
    uint8_t ring[stages * Ring::barrier_bytes_per_stage];
    uint64_t weighed[stages];
    uint32_t absences[stages];  // A byte for 16 keys: 0, or minus RowPlace::outer.
  };

  static constexpr int shared_bytes = sizeof(Shared);
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
// What all warps know. Each has 16 of the heads, and if it loads, 16 of a tile's keys.
class LatentStages : protected PipelinedLatent {
 public:
  using Segment = Segments<tile_keys>;

  QC_DEVICE LatentStages(const AttentionProblem& problem, const LatentMaps& maps, uint8_t* memory)
      : problem_(problem),
        maps_(maps),
        shared_(*reinterpret_cast<Shared*>(memory)),
        ring_(shared_address(shared_.ring), stages),
        first_row_(warp_index() % 4 * 16) {}

  // By one warp.
  QC_DEVICE void init() const {
    if (lane_index() < stages) weighed(lane_index()).init(4 * releasing_lanes);
    ring_.init(4, 8);
  }

 protected:
  [[nodiscard]] QC_DEVICE Tile tile(int stage) const { return {shared_.tiles[stage]}; }
  [[nodiscard]] QC_DEVICE Barrier weighed(int stage) const {
    return {shared_address(shared_.weighed + stage)};
  }
  [[nodiscard]] QC_DEVICE float2& own_rescale() const {
    return shared_.rescale[ring_.stage()][threadIdx.x % 128 / 4];
  }

  QC_DEVICE static bool is_whole(const Segment& segment) {
    return segment.keys.end - segment.keys.begin == segment.rows.sequence.keys.count;
  }

  // Only the first lane's counts. Given an address that all share, ptxas would wait for the load at once.
  [[nodiscard]] QC_DEVICE PageEntry look_up(const Segment& segment, int first) const {
    const int key = first + first_row_ + lane_index() % 16;
    return problem_.table.look_up(segment.rows.sequence.batch, key, key < segment.keys.end);
  }

  QC_DEVICE void copy(const TensorMap& map, RowPlace first, const Ring& at) const {
    if (elect_one()) LatentMaps::copy(tile(at.stage()).from(first_row_), map, first, at.full());
  }

  // A page that is hidden or bad lies outside the map, and arrives as zeros.
  QC_DEVICE void load(PageEntry entry, const Segment& segment, const Ring& at) const {
    const RowPlace own = problem_.table.place(entry, segment.rows.sequence.batch, 0, problem_.faults);
    const RowPlace first{uniform(own.outer), uniform(own.inner), 0};
    reinterpret_cast<uint8_t*>(shared_.absences + at.stage())[first_row_ / 16] = larger(-first.outer, 0);
    copy(maps_.cache, first, at);
  }

  const AttentionProblem& problem_;
  const LatentMaps& maps_;
  Shared& shared_;
  Ring ring_;
  int first_row_;
};
#endif

}  // namespace qc::serving
