// Runs block jobs on the GPU. See job.hpp.
#pragma once

#include <kernels/blockwise/job.hpp>
#include <quixicore/sdk/cuda/cache_hints.cuh>
#include <quixicore/sdk/cuda/launch.hpp>
#include <quixicore/sdk/cuda/scan.cuh>

namespace qc::kernels {

template <int Threads>
struct BlockThreadGroup {
  using Sum = float;
  static constexpr int size = Threads;
  int rank = static_cast<int>(threadIdx.x % Threads);

  [[nodiscard]] QC_DEVICE bool leads() const { return rank == 0; }
  QC_DEVICE static void sync() { Threads > 32 ? __syncthreads() : __syncwarp(); }
  QC_DEVICE static uint32_t add_to(uint32_t& word, uint32_t value) { return atomicAdd(&word, value); }
  QC_DEVICE static void raise_to(uint32_t& word, uint32_t value) { atomicMax(&word, value); }

  [[nodiscard]] QC_DEVICE Run own_run(int count) const {
    const int each = ceil_div(count, Threads);
    return {smaller(rank * each, count), smaller(rank * each + each, count)};
  }

  template <class Body>
  QC_DEVICE void for_each(int count, Body body) const {
    QC_ROLLED
    for (int i = rank; i < count; i += Threads) body(i);
  }

  template <class Body>
  QC_DEVICE void for_each_warp(int count, Body body) const {
    QC_ROLLED
    for (int i = rank / 32; i < count; i += Threads / 32) body(BlockThreadGroup<32>{}, i);
  }

  template <class T, class Combine>
  QC_DEVICE T reduce(T value, Combine combine) const {
    value = warp_reduce(value, combine);
    if constexpr (Threads > 32) {
      value = of_warps(value, 0)[lane_index() % (Threads / 32)];
      QC_UNROLL
      for (int distance = Threads / 64; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(~0U, value, distance));
    }
    return value;
  }

  template <class T>
  QC_DEVICE T largest(T value) const {
    value = largest_in_warp(value);
    if constexpr (Threads > 32) value = largest_in_warp(of_warps(value, 0)[lane_index() % (Threads / 32)]);
    return value;
  }

  [[nodiscard]] QC_DEVICE float largest_of(Vector row, int first, int count) const {
    float most = -INFINITY;
    const auto read_as = [&]<class Bits>(Bits lowest, auto value_of) {
      constexpr int batch = 8;
      const Bits* from = reinterpret_cast<const Bits*>(row.data) + first + rank;
      QC_ROLLED
      for (int left = count - rank; left > 0; left -= batch * Threads, from += batch * Threads) {
        Bits all[batch];
        QC_UNROLL
        for (int i = 0; i < batch; ++i) all[i] = i * Threads < left ? from[i * Threads] : lowest;
        QC_UNROLL
        for (const Bits bits : all) most = fmaxf(most, value_of(bits));
      }
    };
    if (row.dtype == QC_F32) read_as(-INFINITY, [](float value) { return value; });
    if (row.dtype == QC_F16) read_as(uint16_t{0xFC00}, [](uint16_t bits) { return f16_to_float(bits); });
    if (row.dtype == QC_BF16) read_as(uint16_t{0xFF80}, [](uint16_t bits) { return bf16_to_float(bits); });
    return value_of_order(largest(order_of(most)));
  }

  template <class T>
  QC_DEVICE T sum_before(T value, T& total) const {
    const T in_warp = sum_up_to_lane(value);
    const T* warps = of_warps(in_warp, 31);
    const T across = sum_up_to_lane(lane_index() < Threads / 32 ? warps[lane_index()] : T{});
    total = __shfl_sync(~0U, across, 31);
    const T before_warp = __shfl_sync(~0U, across, rank / 32 - 1);
    const T before_lane = __shfl_up_sync(~0U, in_warp, 1);
    return (rank >= 32 ? before_warp : T{}) + (lane_index() > 0 ? before_lane : T{});
  }

  template <class Visit>
  QC_DEVICE static void read(Vector row, int first, int step, int end, Visit visit) {
    constexpr int batch = 8;
    float values[batch];
    const auto load = [&](auto offset_of) {
      const auto load_as = [&](qc_dtype dtype) {
        QC_UNROLL
        for (int i = 0; i < batch; ++i)
          values[i] = load_float(row.data + int64_t{first} * float_bytes(dtype), dtype, offset_of(i));
      };
      row.dtype == QC_F32 ? load_as(QC_F32) : row.dtype == QC_F16 ? load_as(QC_F16) : load_as(QC_BF16);
    };
    QC_ROLLED
    for (; first + (batch - 1) * step < end; first += batch * step) {
      load([&](int i) { return i * step; });
      QC_UNROLL
      for (int i = 0; i < batch; ++i) visit(values[i], first + i * step);
    }
    if (first < end) load([&](int i) { return smaller(i * step, end - 1 - first); });
    QC_ROLLED
    for (; first < end; first += step) {
      visit(values[0], first);
      QC_UNROLL
      for (int i = 1; i < batch; ++i) values[i - 1] = values[i];
    }
  }

 private:
  template <class T>
  QC_DEVICE static T largest_in_warp(T value) {
    if constexpr (std::is_same_v<T, uint64_t>) {
      const uint32_t high = __reduce_max_sync(~0U, static_cast<uint32_t>(value >> 32));
      return uint64_t{high} << 32 |
             __reduce_max_sync(~0U, value >> 32 == high ? static_cast<uint32_t>(value) : 0);
    } else if constexpr (std::is_same_v<T, uint32_t>) {
      return __reduce_max_sync(~0U, value);
    } else {
      return warp_reduce(value, Largest{});
    }
  }

  // Each warp's value in that lane.
  template <class T>
  QC_DEVICE const T* of_warps(T value, int lane) const {
    __shared__ T values[Threads / 32];
    sync();
    if (lane_index() == lane) values[rank / 32] = value;
    sync();
    return values;
  }
};

// 0 leaves it to the compiler.
template <class Job>
inline constexpr int resident_blocks = 0;

#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000  // Others hold fewer threads.
template <class Job>
requires Job::fills_multiprocessor inline constexpr int resident_blocks<Job> = 2048 / Job::threads;
#endif

template <class Job>
__global__ void __launch_bounds__(Job::threads, resident_blocks<Job>)
    blockwise_kernel(const __grid_constant__ Job job) {
  __shared__ typename Job::Shared shared;
  let_next_kernel_start();
  if (gridDim.x <= 256) prefetch_parameter(job);
  wait_for_previous_kernel();
  job.run(BlockThreadGroup<Job::threads>{}, blockIdx.x, shared);
}

struct CudaBlockwise {
  static constexpr int32_t type = QC_CUDA;

  template <class Job>
  class Runner {
   public:
    Runner(const Planning& planning, const Job& /*planned*/) : function_(planning, blockwise_kernel<Job>) {}

    void run(const Call& call, const std::vector<Slot>& slots) const {
      Arguments in(call, slots);
      const Job job(in);
      const dim3 blocks(Arguments::checked_extent("the count of rows", job.count()));
      function_.launch(call, {.blocks = blocks, .threads = Job::threads, .dependent = true}, job);
    }

   private:
    GpuKernel<Job> function_;
  };
};

}  // namespace qc::kernels
