// A ring whose stages the blocks of a cluster fill for each other (Hopper and later).
//
// Each block loads its part of a shared operand into all the blocks, so each block's `empty` barrier counts
// the consumer warps of the whole cluster. No block may leave before the others' last release.
#pragma once

#include <quixicore/sdk/cuda/cluster.cuh>

#if __CUDA_ARCH__ >= 900
namespace qc::sdk {

// As copy_box, to the same place and the same barrier in each of the cluster's `blocks`.
QC_DEVICE void copy_box_to_cluster(uint32_t to, const TensorMap& map, int column, int row, Barrier done,
                                   int blocks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], "
      "[%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(column), "r"(row), "r"(done.address), "h"(static_cast<uint16_t>((1 << blocks) - 1))
      : "memory");
}

// At a barrier of this block, or one that address_in_block gave.
QC_DEVICE void arrive_in_cluster(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// As Ring::release, in each of the cluster's `blocks`.
QC_DEVICE void release_in_cluster(const Ring& ring, int stage, int blocks) {
  __syncwarp();
  if constexpr (detail::is_built_for_racecheck) {
    for (int block = 0; block < blocks; ++block)
      arrive_in_cluster(address_in_block(ring.empty(stage).address, block));
  } else if (lane_index() < blocks) {
    arrive_in_cluster(address_in_block(ring.empty(stage).address, lane_index()));
  }
}

}  // namespace qc::sdk
#endif
