// qgemm_int on Hopper. A scale for every 32 weights would stop the integer tensor cores after each step. But
// codes and scaled ternary weights are both exact in f16, so the format's usual kernels make the same
// products.
#pragma once

#include <kernels/format/kernels.hpp>
#include <kernels/qgemm/hopper_launch.hpp>

#include "int_gemm.hpp"

namespace qc::formats {

class WidenedGemm {
 public:
  WidenedGemm(const Planning& planning, const IntProduct& planned)
      : gpu_(planning),
        widen_(planning, widening_kernel()),
        scales_offset_(sizeof(uint16_t) * planned.tokens * planned.cols),
        bytes_(scales_offset_ + planned.tokens * sizeof(float)) {
#ifdef QC_WITH_SM90A
    const qc_gpu_info& gpu = *planning.raw().gpu;
    const Target target{gpu.multiprocessors, gpu.shared_bytes_per_block, gpu.shared_bytes_per_multiprocessor,
                        widen_.compiled_arch()};
    for (int size = 0; planned.rows > 0 && size <= size_class(planned.tokens); ++size) {
      const GemmChoice choice = choose_gemm({BitnetLayout::geometry(), largest_of_size_class(size),
                                             planned.rows, planned.cols, 0, false, false, "tile_sm90"},
                                            target);
      loops_.push_back({choice, {planning, hopper_kernel(QC_F16, choice.hopper.shape), true}});
    }
#endif
  }

  [[nodiscard]] uint64_t workspace_bytes() const { return bytes_; }

  // The weights must be prepared.
  void run(const Call& call, const TernaryProduct& product) const {
    auto* const workspace = static_cast<char*>(call.launch().workspace);
    auto* const scales = reinterpret_cast<float*>(workspace + scales_offset_);
    widen_.launch(call, {.blocks = dim3(product.tokens), .threads = ternary_threads, .dependent = true},
                  product, reinterpret_cast<uint4*>(workspace), scales);
    Problem problem{};
    problem.x = {workspace, product.cols};
    problem.x_dtype = QC_F16;
    problem.tokens = problem.block_tokens = product.tokens;
    problem.cols = product.cols;
    problem.k_blocks = product.k_tiles();
    problem.n_tiles = ceil_div(product.rows, n_tile_rows);
    problem.constant_weights = (call.launch().flags & QC_RUN_CONSTANT_WEIGHTS) != 0;
    problem.epilogue.bias_dtype = problem.epilogue.y_dtype = product.dtype;
    problem.matrix_count = 1;
    problem.matrices[0] = {
        {{product.rows, product.cols, {}, {}, 0, 0}, const_cast<uint8_t*>(product.w), 1, 0, true},
        {const_cast<void*>(product.bias), 0},
        {product.y, product.y_stride},
        problem.n_tiles};
    const MainLoop& loop = loops_[size_class(product.tokens)];
    launch_hopper(call, gpu_, loop.kernel, loop.choice, problem, {scales, nullptr, nullptr});
  }

 private:
  struct MainLoop {
    GemmChoice choice;
    GpuKernel<HopperParams> kernel;
  };

  PlannedGpu gpu_;
  GpuKernel<IntProduct, uint4*, float*> widen_;
  uint64_t scales_offset_, bytes_;
  std::vector<MainLoop> loops_;  // by size class
};

}  // namespace qc::formats
