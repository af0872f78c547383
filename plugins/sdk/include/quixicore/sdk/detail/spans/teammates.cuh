// The threads that share a span: part of a warp, a block, or a cluster of blocks.
#pragma once

#include <quixicore/sdk/cuda/cluster.cuh>

namespace qc::sdk::detail {

inline constexpr int largest_cluster = 8;

struct Teammates {
  int size;  // a power of two, or whole warps
  int rank;
  int blocks = 1;
  mutable int reductions = 0;  // They alternate between two buffers, so that each needs one barrier.

  [[nodiscard]] QC_DEVICE bool leads() const { return rank == 0; }

  QC_DEVICE void sync() const {
    if (blocks > 1) return sync_cluster();
    size > 32 ? __syncthreads() : __syncwarp(lanes());
  }

  // Every thread gets the result. Neighbours meet first, in a binary tree that `identity` fills up.
  template <class Combine>
  QC_DEVICE float reduce(float value, float identity, Combine combine) const {
    if (size < 32) {
      QC_ROLLED
      for (int distance = 1; distance < size; distance *= 2)
        value = combine(value, __shfl_xor_sync(lanes(), value, distance));
      return value;
    }
    value = across_lanes<32>(value, combine);
    if (size == 32) return value;
    __shared__ float4 of_warp[2][8];
    const int turn = reductions++ % 2;
    auto* const totals = reinterpret_cast<float*>(of_warp[turn]);
    const int warps = static_cast<int>(blockDim.x / 32);
    if (lane_index() == 0) totals[threadIdx.x / 32] = value;
    __syncthreads();
    const int first = lane_index() % 8 * 4;
    const float4 four = of_warp[turn][lane_index() % 8];
    const auto of = [&](int i, float total) { return first + i < warps ? total : identity; };
    value = combine(combine(of(0, four.x), of(1, four.y)), combine(of(2, four.z), of(3, four.w)));
    if (warps <= 4) return __shfl_sync(~0U, value, 0);
    value = across_lanes<8>(value, combine);
    return blocks > 1 ? across_blocks(value, identity, combine) : value;
  }

  // By every thread of a team of several blocks, before anything else.
  QC_DEVICE static void join_cluster() {
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x < 2) Barrier{shared_address(&inbox().arrivals[threadIdx.x])}.init(1);
    // Only the barriers are published. A full release would wait for the SM's earlier stores.
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    cluster_arrive_relaxed();
    cluster_wait();
#endif
  }

 private:
  struct Inbox {
    float4 of_block[2][largest_cluster];
    uint64_t arrivals[2];
  };

  QC_DEVICE static Inbox& inbox() {
    __shared__ Inbox own;
    return own;
  }

  QC_DEVICE static void sync_cluster() {
#if __CUDA_ARCH__ >= 900
    cluster_arrive();
    cluster_wait();
#endif
  }

  [[nodiscard]] QC_DEVICE uint32_t lanes() const {
    return size >= 32 ? ~0U : ((1U << size) - 1) << (lane_index() & -size);
  }

  template <int Lanes, class Combine>
  QC_DEVICE static float across_lanes(float value, Combine combine) {
    QC_UNROLL
    for (int distance = 1; distance < Lanes; distance *= 2)
      value = combine(value, __shfl_xor_sync(~0U, value, distance));
    return value;
  }

  template <class Combine>
  QC_DEVICE float across_blocks(float value, float identity, Combine combine) const {
#if __CUDA_ARCH__ >= 900
    const int number = reductions - 1;
    const Barrier arrived{shared_address(&inbox().arrivals[number % 2])};
    const float4* const slots = inbox().of_block[number % 2];
    if (threadIdx.x == 0) arrived.arrive_expecting(blocks * sizeof(float4));
    if (threadIdx.x < blocks)
      send_to_block(threadIdx.x, shared_address(slots + blockIdx.x % blocks), {value}, arrived);
    arrived.wait(number / 2 % 2);
    value = lane_index() % 8 < blocks ? slots[lane_index() % 8].x : identity;
#endif
    return across_lanes<8>(value, combine);
  }
};

}  // namespace qc::sdk::detail
