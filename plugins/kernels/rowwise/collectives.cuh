// The threads that share a task: part of a warp, a block, or a cluster of blocks.
#pragma once

#include <kernels/rowwise/job.hpp>
#include <quixicore/sdk/cuda/cluster.cuh>

namespace qc::kernels {

inline constexpr int largest_cluster = 8;

struct Collectives {
  int size;  // a power of two, or whole warps
  int rank;
  int blocks = 1;
  mutable int reductions = 0;  // They alternate between two buffers, so that each needs one barrier.

  [[nodiscard]] QC_DEVICE bool leads() const { return rank == 0; }

  QC_DEVICE void sync() const {
    if (blocks > 1) return sync_cluster();
    size > 32 ? __syncthreads() : __syncwarp(lanes());
  }

  template <class Combine>
  QC_DEVICE float reduce(float value, float identity, Combine combine) const {
    return reduce_all(Floats<1>{value}, {identity}, elementwise(combine))[0];
  }

  // Every thread gets the result. Neighbours meet first, in a binary tree that `identity` fills up.
  template <int Count, class Combine>
  QC_DEVICE Floats<Count> reduce_all(Floats<Count> value, Floats<Count> identity, Combine combine) const {
    if (size < 32) {
      QC_ROLLED
      for (int distance = 1; distance < size; distance *= 2)
        value = combine(value, of_partner(lanes(), value, distance));
      return value;
    }
    value = across_lanes<32>(value, combine);
    if (size == 32) return value;
    __shared__ float4 of_warp[2][Count][8];
    const int turn = reductions++ % 2;
    const int warps = static_cast<int>(blockDim.x / 32);
    QC_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (lane_index() == 0) reinterpret_cast<float*>(of_warp[turn][i])[threadIdx.x / 32] = value[i];
    }
    __syncthreads();
    const int first = lane_index() % 8 * 4;
    Floats<Count> four[4];
    QC_UNROLL
    for (int i = 0; i < Count; ++i) {
      const Floats<4> totals = as_four(of_warp[turn][i][lane_index() % 8]);
      QC_UNROLL
      for (int j = 0; j < 4; ++j) four[j].of[i] = first + j < warps ? totals[j] : identity[i];
    }
    value = combine(combine(four[0], four[1]), combine(four[2], four[3]));
    if (warps <= 4) return floats<Count>([&](int i) { return __shfl_sync(~0U, value[i], 0); });
    value = across_lanes<8>(value, combine);
    return blocks > 1 ? across_blocks(value, identity, combine) : value;
  }

  template <class Combine>
  QC_DEVICE static auto elementwise(Combine combine) {
    return [combine]<int Count>(const Floats<Count>& a, const Floats<Count>& b) {
      return floats<Count>([&](int i) { return combine(a[i], b[i]); });
    };
  }

  // By every thread of a thread group of several blocks, before anything else.
  QC_DEVICE static void join_cluster() {
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x < 2) Barrier{shared_address(&reduce_buffer().arrivals[threadIdx.x])}.init(1);
    // Only the barriers are published. A full release would wait for the SM's earlier stores.
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    cluster_arrive_relaxed();
    cluster_wait();
#endif
  }

 private:
  struct ReduceBuffer {
    float4 of_block[2][largest_cluster];
    uint64_t arrivals[2];
  };

  QC_DEVICE static ReduceBuffer& reduce_buffer() {
    __shared__ ReduceBuffer own;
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

  QC_DEVICE static Floats<4> as_four(float4 four) { return {{four.x, four.y, four.z, four.w}}; }

  template <int Count>
  QC_DEVICE static Floats<Count> of_partner(uint32_t lanes, Floats<Count> value, int distance) {
    return floats<Count>([&](int i) { return __shfl_xor_sync(lanes, value[i], distance); });
  }

  template <int Lanes, int Count, class Combine>
  QC_DEVICE static Floats<Count> across_lanes(Floats<Count> value, Combine combine) {
    QC_UNROLL
    for (int distance = 1; distance < Lanes; distance *= 2)
      value = combine(value, of_partner(~0U, value, distance));
    return value;
  }

  template <int Count, class Combine>
  QC_DEVICE Floats<Count> across_blocks(Floats<Count> value, Floats<Count> identity, Combine combine) const {
    static_assert(Count <= 4, "a message holds four values");
#if __CUDA_ARCH__ >= 900
    const int number = reductions - 1;
    const Barrier arrived{shared_address(&reduce_buffer().arrivals[number % 2])};
    const float4* const slots = reduce_buffer().of_block[number % 2];
    const float4 own{value[0], value[1 % Count], value[2 % Count], value[3 % Count]};
    if (threadIdx.x == 0) arrived.arrive_expecting(blocks * sizeof(float4));
    if (threadIdx.x < blocks)
      send_to_block(threadIdx.x, shared_address(slots + blockIdx.x % blocks), own, arrived);
    arrived.wait(number / 2 % 2);
    const Floats<4> sent = as_four(slots[lane_index() % 8]);
    value = floats<Count>([&](int i) { return lane_index() % 8 < blocks ? sent[i] : identity[i]; });
#endif
    return across_lanes<8>(value, combine);
  }
};

}  // namespace qc::kernels
