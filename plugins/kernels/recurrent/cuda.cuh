// Chooses between the serial and the chunked kernel, and launches them.
#pragma once

#include <kernels/common/variants.hpp>
#include <kernels/recurrent/chunked.cuh>
#include <kernels/recurrent/serial.cuh>
#include <kernels/rowwise/job.hpp>
#include <quixicore/sdk/cuda/launch.hpp>

#include <optional>

namespace qc::kernels::recurrent {

inline constexpr int longest_chunked_key = 128;

inline dim3 blocks_for(int64_t count) { return Arguments::checked_extent("the count of blocks", count); }

inline bool fits_chunks(qc_dtype dtype, int key_length) {
  return dtype != QC_F32 && key_length <= longest_chunked_key;
}

class Choice {
 public:
  Choice(const Planning& planning, qc_dtype dtype, int key_length) {
    const std::string wanted = planning.text("variant");
    const char* obstacle =
        fits_chunks(dtype, key_length) ? nullptr : "needs f16 or bf16, and keys of at most 128 values";
    const bool has_chunks = choose_variant(wanted, {{"chunked", obstacle}, {"serial"}}).name == "chunked";
    shortest_chunked_ = !has_chunks ? INT32_MAX : wanted == "chunked" ? 0 : 9;
  }

  [[nodiscard]] bool has_chunks() const { return shortest_chunked_ < INT32_MAX; }

  // Where a ragged batch has no more tokens than sequences, a second launch would cost more than it saves.
  [[nodiscard]] int shortest_chunked(const Recurrence& problem, bool is_aligned) const {
    const bool decodes = problem.ragged.offsets.present() && problem.length <= problem.sequences;
    return !is_aligned || (decodes && shortest_chunked_ > 0) ? INT32_MAX : shortest_chunked_;
  }

 private:
  int shortest_chunked_;
};

class ChunkedFunction {
 public:
  ChunkedFunction() = default;

  template <class Memory, bool IsDelta = false>
  static ChunkedFunction of(const Planning& planning) {
    constexpr int stage_bytes = ChunkStage<Memory, IsDelta>::size;
    ChunkedFunction made;
    made.function_ = {planning, run_in_chunks<Memory, IsDelta>, true};
    const int room = planning.raw().gpu->shared_bytes_per_block - ChunkedRun::barrier_bytes;
    made.stages_ = smaller(room / stage_bytes, +ChunkedRun::most_stages);
    made.shared_bytes_ = ChunkedRun::barrier_bytes + made.stages_ * stage_bytes;
    return made;
  }

  void launch(const Call& call, const Recurrence& problem, int shortest, char* triangles = nullptr) const {
    const dim3 blocks =
        blocks_for(int64_t{problem.sequences} * problem.heads * ceil_div(problem.value_length, chunk_values));
    function_.launch(call, {blocks, 2 * chunk_threads, shared_bytes_, 1, true}, problem,
                     ChunkedRun{shortest, stages_, triangles});
  }

 private:
  GpuKernel<Recurrence, ChunkedRun> function_;
  int stages_ = 0;
  int shared_bytes_ = 0;
};

// Gives make(a PlainMemory that serves the problem).
template <class Make>
auto with_plain_memory(const Recurrence& planned, Make make) {
  if (planned.key_length <= 64)
    return planned.dtype == QC_F16 ? make(PlainMemory<F16, 64>{}) : make(PlainMemory<BF16, 64>{});
  return planned.dtype == QC_F16 ? make(PlainMemory<F16, 128>{}) : make(PlainMemory<BF16, 128>{});
}

// Runs the long sequences of a job with no delta rule and no features.
struct PlainChunks : ChunkedFunction {
  PlainChunks(const Planning& planning, const Recurrence& planned)
      : ChunkedFunction(
            with_plain_memory(planned, [&](auto memory) { return of<decltype(memory)>(planning); })) {}
};

template <class Job, class Chunks = PlainChunks>
class CudaRunner {
 public:
  CudaRunner(const Planning& planning, const Job& planned)
      : choice_(planning, planned.dtype, planned.key_length),
        per_lane_(planned.features() <= 128 ? 4 : 9),
        serial_(planning, per_lane_ == 4 ? run_serially<4> : run_serially<9>) {
    if (choice_.has_chunks()) chunks_.emplace(planning, planned);
  }

  void run(const Call& call, const std::vector<Slot>& slots) const {
    Arguments in(call, slots);
    const Job job(in);
    const Recurrence& problem = job;
    const int shortest = choice_.shortest_chunked(problem, in.has_whole_chunks());
    if (problem.length >= shortest) chunks_->launch(call, job, shortest);
    if (problem.length >= shortest && !problem.ragged.offsets.present()) return;
    const int parts = ceil_div(problem.value_length, serial_rows(per_lane_));
    const int warps =
        Arguments::checked_extent("the count of warps", int64_t{problem.sequences} * problem.heads * parts);
    if (warps == 0) return;
    serial_.launch(call, {dim3(ceil_div(warps, serial_threads / 32)), serial_threads, 0, 1, true}, problem,
                   SerialRun{shortest - 1, Divisor(parts), Divisor(problem.heads),
                             Divisor(problem.heads / problem.key_heads)});
  }

 private:
  Choice choice_;
  int per_lane_;
  GpuKernel<Recurrence, SerialRun> serial_;
  std::optional<Chunks> chunks_;
};

template <class Chunks = PlainChunks>
struct CudaRecurrences {
  static constexpr int32_t type = QC_CUDA;

  template <class Job>
  using Runner = CudaRunner<Job, Chunks>;
};

}  // namespace qc::kernels::recurrent
