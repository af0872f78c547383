// Runs the common case of an Elementwise job with one chunk for each thread. The threads that run at one time
// then cover one stretch of memory, which is how it reads and writes fastest.
#pragma once

#include <kernels/common/divisor.hpp>
#include <kernels/rowwise/cuda.cuh>

namespace qc::activations {
using namespace kernels;

struct Stream {
  static constexpr int most_threads = 512;

  int chunks;
  int first_wave;  // of chunks
  int row_chunks;
  Divisor by_row_chunks;
};

template <qc_dtype Dtype>
struct StreamThreadGroup : WholeChunks<Dtype> {
  static constexpr bool is_common = true;
};

// Stands in for a thread group, to ask for the 16-bit values that a job will load.
struct Prefetcher {
  QC_DEVICE static bool load(Vector row, int column) {
    prefetch_line(row.data + 2 * int64_t{column});
    return true;
  }
};

template <class Job, qc_dtype Dtype>
__global__ void __launch_bounds__(Stream::most_threads)
    stream_chunks(const __grid_constant__ Job job, Stream stream) {
  let_next_kernel_start();
  const int chunk = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  const int token = stream.by_row_chunks.quotient(chunk);
  const int column = (chunk - token * stream.row_chunks) * chunk_length;
  if (chunk < stream.first_wave && chunk % 8 == 0) job.load(Prefetcher{}, token, column);
  wait_for_previous_kernel();
  const StreamThreadGroup<Dtype> cg;
  if (chunk < stream.chunks) job.finish(cg, token, column, job.load(cg, token, column));
}

struct CudaStreams {
  static constexpr int32_t type = QC_CUDA;

  template <class Job>
  class Runner {
   public:
    Runner(const Planning& planning, const Job& planned)
        : general_(planning, planned), resident_threads_(planning.raw().gpu->multiprocessors * 2048) {
      const auto kernel = planned.dtype == QC_F16 ? stream_chunks<Job, QC_F16> : stream_chunks<Job, QC_BF16>;
      function_ = {planning, kernel};
    }

    void run(const Call& call, const std::vector<Slot>& slots) const {
      Arguments in(call, slots);
      const Job job(in);
      const int row_chunks = job.length / chunk_length;
      const int64_t count = job.tokens * row_chunks;
      if (job.dtype == QC_F32 || !in.has_whole_chunks() || !job.has_usual_activation() || count == 0 ||
          count > largest_extent) {
        return general_.run(call, slots);
      }
      const auto chunks = static_cast<int>(count);
      const int threads = chunks < resident_threads_ ? 128 : Stream::most_threads;
      function_.launch(
          call, {.blocks = dim3(ceil_div(chunks, threads)), .threads = threads, .dependent = true}, job,
          Stream{chunks, smaller(chunks, resident_threads_), row_chunks, Divisor(row_chunks)});
    }

   private:
    CudaRowwise::Runner<Job> general_;
    GpuKernel<Job, Stream> function_;
    int resident_threads_;
  };
};

}  // namespace qc::activations
