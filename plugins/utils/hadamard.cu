// A thread holds eight neighbours from each of a few rows. They meet farther values by shuffles, and those of
// other warps through shared memory.
#include <kernels/common/hadamard.cuh>
#include <kernels/rowwise/whole_chunks.cuh>
#include <quixicore/sdk/cuda/launch.hpp>
#include <quixicore/sdk/cuda/shared.cuh>

#include "hadamard.hpp"

namespace qc::utils {
namespace {

constexpr int held_rows = 4;
constexpr int least_threads = 128;

using Values = Floats<chunk_length>;

QC_HD int row_threads(const Hadamard& job) { return larger(job.length / chunk_length, 1); }

// With Dtype 0, for any dtype and alignment, and for rows shorter than a chunk.
template <qc_dtype Dtype>
struct Access {
  QC_DEVICE static auto load(Vector row, int column, int length) {
    if constexpr (Dtype != 0) {
      return WholeChunks<Dtype>::load(row, column);
    } else {
      return WholeChunks<QC_F32>::values([&](int i) { return i < length ? row.get(column + i) : 0; });
    }
  }

  QC_DEVICE static void store(Vector row, int column, int length, const Values& values) {
    if constexpr (Dtype != 0) {
      WholeChunks<Dtype>::store(row, column, values);
    } else {
      QC_UNROLL
      for (int i = 0; i < chunk_length; ++i) {
        if (i < length) row.put(column + i, values[i]);
      }
    }
  }
};

// The zeros after a short row change nothing in it.
QC_DEVICE void transform(Values& values, int threads) {
  hadamard_transform(values.of, chunk_length);
  hadamard_across_lanes(values.of, 1, smaller(threads, 32));
  QC_ROLLED
  for (int distance = 32; distance < threads; distance *= 2) {
    auto* const shared = reinterpret_cast<float*>(dynamic_shared());
    __syncthreads();
    QC_UNROLL
    for (int i = 0; i < chunk_length; ++i) shared[i * blockDim.x + threadIdx.x] = values[i];
    __syncthreads();
    const float sign = (threadIdx.x & distance) != 0 ? -1 : 1;
    QC_UNROLL
    for (int i = 0; i < chunk_length; ++i)
      values.of[i] = fmaf(sign, values[i], shared[i * blockDim.x + (threadIdx.x ^ distance)]);
  }
}

template <qc_dtype Dtype>
__global__ void __launch_bounds__(1024) transform_rows(const __grid_constant__ Hadamard job) {
  let_next_kernel_start();
  const int threads = row_threads(job);
  const int at_once = blockDim.x / threads;
  const int column = threadIdx.x % threads * chunk_length;
  const int64_t first = int64_t{blockIdx.x} * at_once * held_rows + threadIdx.x / threads;
  wait_for_previous_kernel();
  decltype(Access<Dtype>::load({}, 0, 0)) held[held_rows] = {};
  QC_UNROLL
  for (int i = 0; i < held_rows; ++i) {
    if (first + i * at_once < job.tokens)
      held[i] = Access<Dtype>::load(job.x.row(first + i * at_once), column, job.length);
  }
  Values signs = WholeChunks<QC_F32>::values([](int) { return 1.0F; });
  constexpr qc_dtype signs_dtype = Dtype != 0 ? QC_F32 : 0;
  if (job.signs.present())
    signs = as_floats(WholeChunks<QC_F32>{}, Access<signs_dtype>::load(job.signs.row(), column, job.length));
  QC_UNROLL
  for (int i = 0; i < held_rows; ++i) {
    Values values = WholeChunks<QC_F32>::values(
        [&](int j) { return job.is_inverse ? held[i][j] : held[i][j] * signs[j]; });
    transform(values, threads);
    QC_UNROLL
    for (int j = 0; j < chunk_length; ++j) values.of[j] *= job.is_inverse ? job.scale * signs[j] : job.scale;
    if (first + i * at_once < job.tokens)
      Access<Dtype>::store(job.y.row(first + i * at_once), column, job.length, values);
  }
}

class CudaHadamard : public Kernel {
 public:
  explicit CudaHadamard(const Planning& planning) : any_(planning, transform_rows<0>) {
    Arguments in(planning, slots_);
    const qc_dtype dtype = Hadamard(in).dtype;
    const auto kernel = dtype == QC_F32   ? transform_rows<QC_F32>
                        : dtype == QC_F16 ? transform_rows<QC_F16>
                                          : transform_rows<QC_BF16>;
    aligned_ = {planning, kernel};
  }

  void run(const Call& call) const override {
    Arguments in(call, slots_);
    const Hadamard job(in);
    const int threads = larger(row_threads(job), least_threads);
    const int64_t blocks = ceil_div<int64_t>(job.tokens, threads / row_threads(job) * held_rows);
    const Grid grid{dim3(Arguments::checked_extent("the count of blocks", blocks)), threads,
                    row_threads(job) > 32 ? threads * static_cast<int>(sizeof(Values)) : 0, 1, true};
    (in.has_whole_chunks() ? aligned_ : any_).launch(call, grid, job);
  }

 private:
  std::vector<Slot> slots_;
  GpuKernel<Hadamard> any_, aligned_;
};

}  // namespace

void add_cuda_hadamard(Plugin& plugin) { plugin.add<CudaHadamard>("hadamard", QC_CUDA); }

}  // namespace qc::utils
