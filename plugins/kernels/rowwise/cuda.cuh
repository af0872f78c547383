// Runs rowwise jobs on the GPU. See job.hpp.
#pragma once

#include <kernels/rowwise/gpu_thread_group.cuh>
#include <quixicore/sdk/cuda/launch.hpp>

namespace qc::kernels {

template <class Job>
inline constexpr int largest_common_block = requires {
  Job::needs_many_registers;
}
? 512 : 1024;
inline constexpr int largest_general_block = 512;

struct TaskRange {
  int64_t first;
  int64_t end;
  int threads;  // of a thread group
  int blocks;
  int first_wave;  // of tasks
};

template <class Job, class ThreadGroup>
__global__ void __launch_bounds__(ThreadGroup::is_common ? largest_common_block<Job> : largest_general_block)
    rowwise_kernel(const __grid_constant__ Job job, TaskRange run) {
  // Else all of the next kernel's blocks would crowd into the few places that are free.
  if constexpr (!requires { Job::fills_the_gpu_once; }) let_next_kernel_start();
  Collectives collectives{run.threads, static_cast<int>(threadIdx.x),
                          ThreadGroup::is_common ? run.blocks : 1};
  int64_t task = blockIdx.x;
  if (collectives.size <= 32) {
    task = grid_thread() >> (__ffs(collectives.size) - 1);
    collectives.rank &= collectives.size - 1;
  } else if (collectives.blocks > 1) {
    task = blockIdx.x / collectives.blocks;
    collectives.rank += static_cast<int>(blockIdx.x % collectives.blocks * blockDim.x);
    Collectives::join_cluster();
  }
  const ThreadGroup cg(collectives);
  if (ThreadGroup::held == 1 || (!ThreadGroup::is_common && gridDim.x <= 256)) {
    prefetch_parameter(job);
    if constexpr (requires { job.prefetch(cg); }) job.prefetch(cg);
  }
  if constexpr (requires { job.prefetch(cg, task); }) {
    if (task < run.first_wave) job.prefetch(cg, run.first + task);
  }
  wait_for_previous_kernel();
  if (run.first + task < run.end) job.run(cg, run.first + task);
}

struct CudaRowwise {
  static constexpr int32_t type = QC_CUDA;

  template <class Job>
  class Runner {
    static constexpr bool loads_chunks = requires(const Job& job) { job.dtype; };
    static constexpr bool has_common_f32 = requires { requires Job::has_common_f32; };
    static constexpr bool has_room_for_f32 =
        has_common_f32 && largest_common_block<Job> == largest_general_block;
    static constexpr bool has_common_case = requires(const Job& job) { job.is_common(); };

   public:
    Runner(const Planning& planning, const Job& planned)
        : by_values_(planning, kernel<GpuThreadGroup<SingleValues>>()),
          idle_threads_(planning.raw().gpu->multiprocessors * 1024) {
      if constexpr (loads_chunks) {
        if (planned.dtype == QC_F32) plan_chunks<QC_F32>(planning);
        if (planned.dtype == QC_F16) plan_chunks<QC_F16>(planning);
        if (planned.dtype == QC_BF16) plan_chunks<QC_BF16>(planning);
      }
    }

    void run(const Call& call, const std::vector<Slot>& slots) const {
      Arguments in(call, slots);
      const Job job(in);
      const Tasks tasks = job.tasks();
      if (!loads_chunks || !in.has_whole_chunks())
        return launch(call, by_values_, job, thread_group_size(tasks.length, largest_general_block));
      const int64_t chunks = tasks.length / chunk_length;
      if constexpr (has_common_case) {
        const int64_t threads = chunks > 32 * held_chunks ? 32 * ceil_div<int64_t>(chunks, 32 * held_chunks)
                                                          : thread_group_size(chunks, 32);
        if (chunks > 0 && threads <= largest_common_cg_ && job.is_common()) {
          const int64_t spread = threads * held_chunks;
          const bool are_few = spread <= largest_common_cg_ && tasks.count * spread <= idle_threads_;
          const bool has_clusters = largest_common_cg_ > largest_common_block<Job>;
          if (are_few) {
            return launch(call, for_few_, job, static_cast<int>(spread),
                          has_clusters ? 512 : largest_common_block<Job>);
          }
          if (job.dtype != QC_F32 || has_room_for_f32)
            return launch(call, for_many_, job, static_cast<int>(threads), largest_common_block<Job>);
        }
      }
      launch(call, by_chunks_, job, thread_group_size(chunks, largest_general_block));
    }

   private:
    template <class ThreadGroup>
    static KernelAddress<Job, TaskRange> kernel() {
      return rowwise_kernel<Job, ThreadGroup>;
    }

    template <qc_dtype Dtype>
    void plan_chunks(const Planning& planning) {
      by_chunks_ = {planning, kernel<GpuThreadGroup<WholeChunks<Dtype>>>()};
      if constexpr (has_common_case && (Dtype != QC_F32 || has_room_for_f32)) {
        for_many_ = {planning, kernel<GpuThreadGroup<WholeChunks<Dtype>, held_chunks, true>>()};
        for_few_ = {planning, kernel<GpuThreadGroup<WholeChunks<Dtype>, 1, true>>()};
        largest_common_cg_ =
            largest_common_block<Job> * (for_many_.compiled_arch() >= 90 ? largest_cluster : 1);
      } else if constexpr (has_common_f32) {
        // No longer than the general kernel holds at once, which then adds in the same order.
        for_few_ = {planning, kernel<GpuThreadGroup<WholeChunks<Dtype>, 1, true>>()};
        largest_common_cg_ =
            for_few_.compiled_arch() >= 90 ? held_chunks * largest_general_block : largest_common_block<Job>;
      }
    }

    void launch(const Call& call, const GpuKernel<Job, TaskRange>& function, const Job& job, int threads,
                int largest_block = largest_general_block) const {
      constexpr int64_t most_blocks = 1 << 30;
      Grid grid{.threads = threads > 32 ? threads : 128, .dependent = true};
      if (threads > largest_block) {
        grid.threads = threads > 512 * largest_cluster ? 1024 : 512;
        grid.cluster_blocks = ceil_div(threads, grid.threads);
        threads = grid.threads * grid.cluster_blocks;
      }
      const int cgs_per_block = larger(grid.threads / threads, 1);
      const int64_t count = job.tasks().count;
      const int64_t at_once = most_blocks / grid.cluster_blocks * cgs_per_block;
      for (int64_t first = 0; first < count; first += at_once) {
        const TaskRange run{first, smaller(first + at_once, count), threads, grid.cluster_blocks,
                            static_cast<int>(2 * idle_threads_ / threads)};
        grid.blocks.x = static_cast<unsigned>(ceil_div<int64_t>(run.end - first, cgs_per_block) * run.blocks);
        function.launch(call, grid, job, run);
      }
    }

    GpuKernel<Job, TaskRange> by_values_, by_chunks_, for_many_, for_few_;
    int64_t idle_threads_;
    int largest_common_cg_ = 0;
  };
};

}  // namespace qc::kernels
