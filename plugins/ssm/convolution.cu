// A block takes a row through the whole convolution, in shared memory, or in the workspace if it is too long.
#include <quixicore/sdk/cuda/launch.hpp>
#include <quixicore/sdk/cuda/shared.cuh>

#include "convolution.hpp"

namespace qc::ssm {
namespace {

constexpr int most_threads = 512;

struct WholeBlock {
  template <class Body>
  QC_HD static void for_each([[maybe_unused]] int count, [[maybe_unused]] Body body) {
#ifdef __CUDA_ARCH__
    QC_ROLLED
    for (int i = threadIdx.x; i < count; i += blockDim.x) body(i);
#endif
  }

  QC_HD static void sync() {
#ifdef __CUDA_ARCH__
    __syncthreads();
#endif
  }
};

QC_DEVICE Complex* block_memory(const Convolution& job, Complex* workspace) {
  return workspace != nullptr ? workspace + blockIdx.x * Transform::size(job.bits)
                              : reinterpret_cast<Complex*>(dynamic_shared());
}

__global__ void __launch_bounds__(most_threads)
    transform_filters(const __grid_constant__ Convolution job, Complex* workspace) {
  Complex* memory = block_memory(job, workspace);
  QC_ROLLED
  for (int64_t head = blockIdx.x; head < job.heads; head += gridDim.x)
    job.transform_filter(WholeBlock{}, memory, head);
}

// Dtype is 0 for the kernel that serves any, and takes a workspace.
template <qc_dtype Dtype>
__global__ void __launch_bounds__(most_threads)
    convolve_rows(const __grid_constant__ Convolution job, Complex* workspace) {
  Complex* memory = block_memory(job, Dtype == 0 ? workspace : nullptr);
  QC_ROLLED
  for (int64_t row = blockIdx.x; row < job.rows(); row += gridDim.x)
    job.convolve(WholeBlock{}, memory, row, Dtype == 0 ? job.dtype : Dtype);
}

class CudaConvolution : public Kernel {
 public:
  explicit CudaConvolution(const Planning& planning) {
    Arguments in(planning, slots_);
    const Convolution planned(in);
    const qc_gpu_info& gpu = *planning.raw().gpu;
    const int64_t bytes = Transform::size(planned.bits) * sizeof(Complex);
    const bool fits = bytes <= gpu.shared_bytes_per_block;
    most_blocks_ = fits ? largest_extent : smaller<int64_t>(planned.rows(), gpu.multiprocessors);
    shared_bytes_ = fits ? static_cast<int>(bytes) : 0;
    workspace_points_ = fits ? 0 : most_blocks_ * Transform::size(planned.bits);
    in.workspace<Complex>(workspace_points_);
    workspace_bytes = in.workspace_bytes();
    const auto kernel = !fits || planned.dtype == QC_F32 ? convolve_rows<0>
                        : planned.dtype == QC_F16        ? convolve_rows<QC_F16>
                                                         : convolve_rows<QC_BF16>;
    filters_ = {planning, transform_filters, true};
    rows_ = {planning, kernel, true};
    variant = fits ? "shared" : "workspace";
    reason =
        fits ? "a row's transform fits in shared memory" : "a row's transform is too long for shared memory";
  }

  void run(const Call& call) const override {
    Arguments in(call, slots_);
    const Convolution job(in);
    if (job.rows() == 0) return;
    Complex* const workspace = workspace_points_ > 0 ? in.workspace<Complex>(workspace_points_) : nullptr;
    const auto grid = [&](int64_t count) {
      return Grid{dim3(smaller(count, most_blocks_)), clamped((1 << job.bits) / 16, 32, most_threads),
                  shared_bytes_};
    };
    filters_.launch(call, grid(job.heads), job, workspace);
    rows_.launch(call, grid(job.rows()), job, workspace);
  }

 private:
  std::vector<Slot> slots_;
  int64_t most_blocks_;
  int64_t workspace_points_;
  int shared_bytes_;
  GpuKernel<Convolution, Complex*> filters_, rows_;
};

}  // namespace

void add_cuda_convolution(Plugin& plugin) { plugin.add<CudaConvolution>("fft_convolution", QC_CUDA); }

}  // namespace qc::ssm
