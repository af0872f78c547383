// Runs span jobs on the GPU. See job.hpp.
#pragma once

#include <quixicore/sdk/cuda/launch.hpp>
#include <quixicore/sdk/detail/spans/gpu_team.cuh>

namespace qc::sdk::detail {

template <class Job>
inline constexpr int largest_common_block = requires {
  Job::needs_many_registers;
}
? 512 : 1024;
inline constexpr int largest_general_block = 512;

struct SpanRun {
  int64_t first;
  int64_t end;
  int threads;  // of a team
  int blocks;
  int first_wave;  // of spans
};

template <class Job, class Team>
__global__ void __launch_bounds__(Team::is_common ? largest_common_block<Job> : largest_general_block)
    run_spans(const __grid_constant__ Job job, SpanRun run) {
  // Else all of the next kernel's blocks would crowd into the few places that are free.
  if constexpr (!requires { Job::fills_the_gpu_once; }) let_next_kernel_start();
  Teammates mates{run.threads, static_cast<int>(threadIdx.x), Team::is_common ? run.blocks : 1};
  int64_t span = blockIdx.x;
  if (mates.size <= 32) {
    span = grid_thread() >> (__ffs(mates.size) - 1);
    mates.rank &= mates.size - 1;
  } else if (mates.blocks > 1) {
    span = blockIdx.x / mates.blocks;
    mates.rank += static_cast<int>(blockIdx.x % mates.blocks * blockDim.x);
    Teammates::join_cluster();
  }
  const Team team(mates);
  if (Team::held == 1 || (!Team::is_common && gridDim.x <= 256)) prefetch_parameter(job);
  if constexpr (Team::held == 1 && requires { job.prefetch(team); }) job.prefetch(team);
  if constexpr (requires { job.prefetch(team, span); }) {
    if (span < run.first_wave) job.prefetch(team, run.first + span);
  }
  wait_for_previous_kernel();
  if (run.first + span < run.end) job.run(team, run.first + span);
}

struct CudaSpans {
  static constexpr int32_t type = QC_CUDA;

  template <class Job>
  class Runner {
    static constexpr bool loads_chunks = requires(const Job& job) { job.dtype; };
    static constexpr bool has_common_case = requires(const Job& job) { job.is_common(); };

   public:
    Runner(const Planning& planning, const Job& planned)
        : by_values_(planning, kernel<GpuTeam<SingleValues>>()),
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
      const Spans spans = job.spans();
      if (!loads_chunks || !in.has_whole_chunks())
        return launch(call, by_values_, job, team_size(spans.length, largest_general_block));
      const int64_t chunks = spans.length / chunk_length;
      if constexpr (has_common_case) {
        const int64_t threads = chunks > 32 * held_chunks ? 32 * ceil_div<int64_t>(chunks, 32 * held_chunks)
                                                          : team_size(chunks, 32);
        if (chunks > 0 && threads <= largest_common_team_ && job.is_common()) {
          const int64_t spread = threads * held_chunks;
          const bool are_few = spread <= largest_common_team_ && spans.count * spread <= idle_threads_;
          if (!are_few)
            return launch(call, for_many_, job, static_cast<int>(threads), largest_common_block<Job>);
          const bool has_clusters = largest_common_team_ > largest_common_block<Job>;
          return launch(call, for_few_, job, static_cast<int>(spread),
                        has_clusters ? 512 : largest_common_block<Job>);
        }
      }
      launch(call, by_chunks_, job, team_size(chunks, largest_general_block));
    }

   private:
    template <class Team>
    static const void* kernel() {
      return reinterpret_cast<const void*>(run_spans<Job, Team>);
    }

    template <qc_dtype Dtype>
    void plan_chunks(const Planning& planning) {
      by_chunks_ = GpuFunction(planning, kernel<GpuTeam<WholeChunks<Dtype>>>());
      if constexpr (has_common_case && Dtype != QC_F32) {
        for_many_ = GpuFunction(planning, kernel<GpuTeam<WholeChunks<Dtype>, held_chunks, true>>());
        for_few_ = GpuFunction(planning, kernel<GpuTeam<WholeChunks<Dtype>, 1, true>>());
        largest_common_team_ =
            largest_common_block<Job> * (for_many_.compiled_arch() >= 90 ? largest_cluster : 1);
      }
    }

    void launch(const Call& call, const GpuFunction& function, const Job& job, int threads,
                int largest_block = largest_general_block) const {
      constexpr int64_t most_blocks = 1 << 30;
      Grid grid{.threads = threads > 32 ? threads : 128, .dependent = true};
      if (threads > largest_block) {
        grid.threads = threads > 512 * largest_cluster ? 1024 : 512;
        grid.cluster_blocks = ceil_div(threads, grid.threads);
        threads = grid.threads * grid.cluster_blocks;
      }
      const int teams_per_block = larger(grid.threads / threads, 1);
      const int64_t count = job.spans().count;
      const int64_t at_once = most_blocks / grid.cluster_blocks * teams_per_block;
      for (int64_t first = 0; first < count; first += at_once) {
        const SpanRun run{first, smaller(first + at_once, count), threads, grid.cluster_blocks,
                          static_cast<int>(2 * idle_threads_ / threads)};
        grid.blocks.x =
            static_cast<unsigned>(ceil_div<int64_t>(run.end - first, teams_per_block) * run.blocks);
        function.launch(call, grid, job, run);
      }
    }

    GpuFunction by_values_, by_chunks_, for_many_, for_few_;
    int64_t idle_threads_;
    int largest_common_team_ = 0;
  };
};

}  // namespace qc::sdk::detail
