// Thread-block clusters (Hopper and later): blocks that run together and reach each other's shared memory.
#pragma once

#include <quixicore/sdk/cuda/pipeline.cuh>

#if __CUDA_ARCH__ >= 900
namespace qc::sdk {

// A barrier over all threads of the cluster, in two halves so that work can go between them.
QC_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
QC_DEVICE void cluster_arrive_relaxed() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
QC_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// The place in block `rank` that matches `address` in this block.
QC_DEVICE uint32_t address_in_block(uint32_t address, int rank) {
  uint32_t remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

// Stores 16 bytes in block `rank`, and counts them on that block's barrier.
QC_DEVICE void send_to_block(int rank, uint32_t address, float4 value, Barrier received) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%1, %2, %3, %4}, [%5];" ::"r"(
          address_in_block(address, rank)),
      "r"(float_bits(value.x)), "r"(float_bits(value.y)), "r"(float_bits(value.z)), "r"(float_bits(value.w)),
      "r"(address_in_block(received.address, rank))
      : "memory");
}

QC_DEVICE float4 load_from_block(int rank, uint32_t address) {
  float4 value;
  asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(value.x), "=f"(value.y), "=f"(value.z), "=f"(value.w)
               : "r"(address_in_block(address, rank))
               : "memory");
  return value;
}

}  // namespace qc::sdk
#endif
