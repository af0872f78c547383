// A ring of shared-memory stages between producer and consumer warps, built on mbarriers.
#pragma once

#include <quixicore/sdk/cuda/shared.cuh>
#include <quixicore/sdk/cuda/tensor_map.hpp>

namespace qc::sdk {
namespace detail {

#ifdef QC_RACECHECK
inline constexpr bool is_built_for_racecheck = true;
#else
inline constexpr bool is_built_for_racecheck = false;
#endif

// racecheck does not see that one lane's arrival, after __syncwarp, stands for its whole warp.
inline constexpr int releasing_lanes = is_built_for_racecheck ? 32 : 1;

}  // namespace detail

// Eight bytes of shared memory. A phase ends when all arrivals and all expected bytes are in.
struct Barrier {
  uint32_t address;

  QC_DEVICE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  QC_DEVICE void arrive() const {
    asm volatile("{.reg .b64 state; mbarrier.arrive.shared.b64 state, [%0];}" ::"r"(address) : "memory");
  }

  // Arrives once this thread's earlier copy_async calls have finished.
  QC_DEVICE void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address) : "memory");
  }

  // Waits for the end of the phase with this parity.
  QC_DEVICE void wait(uint32_t parity) const {
#if __CUDA_ARCH__ >= 900
#define QC_POLL "try_wait"
#else
#define QC_POLL "test_wait"
#endif
    asm volatile("{.reg .pred done; again: mbarrier." QC_POLL
                 ".parity.shared.b64 done, [%0], %1; @!done bra again;}" ::"r"(address),
                 "r"(parity)
                 : "memory");
#undef QC_POLL
  }

#if __CUDA_ARCH__ >= 900
  QC_DEVICE void arrive_for(int threads) const {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0], %1;" ::"r"(address), "r"(threads) : "memory");
  }

  QC_DEVICE void arrive_expecting(uint32_t bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
#endif
};

#if __CUDA_ARCH__ >= 900
// True in one lane of a full warp. Unlike a test of the lane index, it lets the copy instructions that
// follow use the warp's uniform registers.
QC_DEVICE bool elect_one() {
  uint32_t elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

enum class Reuse { none, likely };

// Data that is read once is the first to leave L2, so that it pushes nothing else out.
QC_DEVICE uint64_t cache_policy(Reuse reuse) {
  uint64_t first, normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(normal));
  return reuse == Reuse::none ? first : normal;
}

// One thread hands the copy engine a run of bytes. Addresses and size are multiples of 16.
QC_DEVICE void copy_bulk(uint32_t to, const void* from, uint32_t bytes, Barrier done) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(bytes), "r"(done.address)
      : "memory");
}

QC_DEVICE void copy_bulk(uint32_t to, const void* from, uint32_t bytes, Barrier done, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, "
      "[%3], %4;" ::"r"(to),
      "l"(from), "r"(bytes), "r"(done.address), "l"(policy)
      : "memory");
}

// The same bytes go to L2 only.
QC_DEVICE void prefetch_bulk(const void* from, uint32_t bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes) : "memory");
}

// A box of a two-dimensional tensor; what lies outside the tensor arrives as zeros.
QC_DEVICE void copy_box(uint32_t to, const TensorMap& map, int column, int row, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], "
      "[%4];" ::"r"(to),
      "l"(&map), "r"(column), "r"(row), "r"(done.address)
      : "memory");
}

// The same from a BoxedStack.
QC_DEVICE void copy_box(uint32_t to, const TensorMap& map, int column, int row, int inner, int outer,
                        Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, "
      "%5}], "
      "[%6];" ::"r"(to),
      "l"(&map), "r"(column), "r"(row), "r"(inner), "r"(outer), "r"(done.address)
      : "memory");
}

QC_DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}
#endif

// One warp's position in the ring. Every warp has its own, and all step through the same stages.
//
//   producer: wait_empty(); start copies that arrive on full(); advance();
//   consumer: wait_full(); read the stage; release(); advance();
class Ring {
 public:
  static constexpr int barrier_bytes_per_stage = 16;

  QC_DEVICE Ring(uint32_t barriers, int stages) : barriers_(barriers), stages_(stages) {}

  // By one warp, before a barrier that all users pass.
  QC_DEVICE void init(int producer_arrivals, int consumer_warps) const {
    if (lane_index() < stages_) {
      full(lane_index()).init(producer_arrivals);
      empty(lane_index()).init(consumer_warps * detail::releasing_lanes);
    }
    fence_async_proxy();
  }

  QC_DEVICE int stage() const { return stage_; }
  QC_DEVICE Barrier full() const { return full(stage_); }
  QC_DEVICE Barrier empty(int stage) const { return {barriers_ + stage * barrier_bytes_per_stage + 8}; }

  // A fresh barrier counts as having ended a phase of parity 1, so the first lap does not wait.
  QC_DEVICE void wait_empty() const { empty(stage_).wait(parity_ ^ 1); }
  QC_DEVICE void wait_full() const { full().wait(parity_); }

  QC_DEVICE void release() const { release(stage_); }
  QC_DEVICE void release(int stage) const {
    __syncwarp();
    if (detail::is_built_for_racecheck || lane_index() == 0) empty(stage).arrive();
  }

  QC_DEVICE void advance() {
    if (++stage_ == stages_) {
      stage_ = 0;
      parity_ ^= 1;
    }
  }

 private:
  QC_DEVICE Barrier full(int stage) const { return {barriers_ + stage * barrier_bytes_per_stage}; }

  uint32_t barriers_;
  int stages_;
  int stage_ = 0;
  uint32_t parity_ = 0;
};

}  // namespace qc::sdk
