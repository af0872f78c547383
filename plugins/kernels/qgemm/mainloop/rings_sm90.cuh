// A warp's view of the Hopper main loop's shared memory: a ring of weights, and one of tokens.
#pragma once

#include <kernels/qgemm/mainloop/configs.hpp>
#include <quixicore/sdk/cuda/multicast.cuh>

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace qc::kernels {

// Lets two warpgroups alternate, the first one first. ptxas moves instructions across a named barrier, but
// hardly across the loop that waits for an mbarrier.
class WarpgroupTurns {
 public:
  QC_DEVICE explicit WarpgroupTurns(uint32_t barriers) : barriers_(barriers) {}

  QC_DEVICE void init() const {
    if (lane_index() < 2) of(lane_index()).init(4 * releasing_lanes);
  }

  QC_DEVICE void wait() const { of(own_).wait(parity_); }

  QC_DEVICE void pass() {
    __syncwarp();
    if (lane_index() < releasing_lanes) of(1 - own_).arrive();
    parity_ ^= 1;
  }

 private:
  [[nodiscard]] QC_DEVICE Barrier of(int warpgroup) const { return {barriers_ + 8 * warpgroup}; }

  const uint32_t barriers_;
  const int own_ = warp_index() / 4;
  uint32_t parity_ = own_ ^ 1;
};

template <HopperShape Shape>
struct HopperRings {
  static constexpr bool is_large = Shape.is_large();
  static constexpr int box_bytes = Shape.box_bytes();

  const HopperConfig& config;
  uint8_t* const shared = dynamic_shared();
  Ring weights{barriers(0), config.weight_stages};
  Ring tokens{barriers(1), config.token_stages};
  WarpgroupTurns turns{barriers(2)};
  uint32_t to_peer = 0;  // from this block's shared memory to that in which the lane releases stages of x

  QC_DEVICE explicit HopperRings(const HopperConfig& given) : config(given) {
    if (multicast() > 1)
      to_peer = address_in_block(shared_address(shared), lane_index() % 2) - shared_address(shared);
  }

  [[nodiscard]] QC_DEVICE uint32_t barriers(int ring) const {
    return shared_address(shared) + config.barriers_offset + ring * HopperConfig::ring_bytes;
  }
  [[nodiscard]] QC_DEVICE int multicast() const { return is_large ? config.multicast : 1; }

  [[nodiscard]] QC_DEVICE uint8_t* weight_stage() const {
    return shared + config.weights_offset + weights.stage() * config.weight_stage_bytes;
  }
  [[nodiscard]] QC_DEVICE uint32_t token_stage() const {
    return shared_address(shared) + tokens.stage() * config.token_stage_bytes;
  }
  // For int8; see ../mma/token_scales.cuh.
  [[nodiscard]] QC_DEVICE const uint8_t* token_scales(int stage) const {
    return shared + stage * config.token_stage_bytes + box_bytes;
  }

  QC_DEVICE void release_tokens(int stage) const {
    if constexpr (!is_large) return tokens.release(stage);
    if constexpr (is_built_for_racecheck) return release_in_cluster(tokens, stage, multicast());
    __syncwarp();
    if (lane_index() < multicast()) arrive_in_cluster(tokens.empty(stage).address + to_peer);
  }
};

}  // namespace qc::kernels
#endif
