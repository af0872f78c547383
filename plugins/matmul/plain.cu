// Products without the tensor cores: of f32, which those would round, and of views with no contiguous axis.
#include <quixicore/sdk/cuda/launch.hpp>
#include <quixicore/sdk/cuda/threads.cuh>

#include "operations.hpp"

namespace qc::matmul {
namespace {

constexpr int threads = 256;
constexpr int side = 64;  // of a block's tile; a thread takes 4 by 4
constexpr int depth = 32;

struct alignas(16) Stage {
  float of[depth][side + 4];
};

// Neighbouring threads read neighbouring values, whichever way the operand lies.
QC_DEVICE void load_stage(Stage& to, const Operand& matrix, qc_dtype dtype, int first, int lines, int first_k,
                          int cols, float sign) {
  QC_UNROLL
  for (int part = 0; part < side * depth; part += threads) {
    const int i = part + static_cast<int>(threadIdx.x);
    const int line = matrix.transposed ? i % side : i / depth;
    const int k = matrix.transposed ? i / side : i % depth;
    const bool inside = first + line < lines && first_k + k < cols;
    to.of[k][line] =
        inside ? sign * load_float(matrix.element(first + line, first_k + k, float_bytes(dtype)), dtype, 0)
               : 0;
  }
}

__global__ void __launch_bounds__(threads) multiply_plainly(const __grid_constant__ Product product) {
  __shared__ Stage x;
  __shared__ Stage w;
  const uint32_t down = ceil_div(product.tokens, side);
  const dense::Corner tile{static_cast<int>(blockIdx.x % down) * side,
                           static_cast<int>(blockIdx.x / down) * side};
  const dense::Corner own{static_cast<int>(threadIdx.x) / 16 * 4, static_cast<int>(threadIdx.x) % 16 * 4};
  float acc[4][4] = {};
  for (int term = 0; term < product.terms; ++term) {
    const float sign = term > 0 && product.subtracts ? -1 : 1;
    for (int first_k = 0; first_k < product.cols; first_k += depth) {
      __syncthreads();
      load_stage(x, dense::of_term(product.x, term), product.dtype, tile.token, product.tokens, first_k,
                 product.cols, sign);
      load_stage(w, dense::of_term(product.w, term), product.dtype, tile.row, product.rows, first_k,
                 product.cols, 1);
      __syncthreads();
      float of_stage[4][4] = {};  // Adding in two levels keeps the error of a long sum small.
      QC_UNROLL
      for (int k = 0; k < depth; ++k) {
        QC_UNROLL
        for (int e = 0; e < 16; ++e)
          of_stage[e / 4][e % 4] =
              fmaf(x.of[k][own.token + e / 4], w.of[k][own.row + e % 4], of_stage[e / 4][e % 4]);
      }
      QC_UNROLL
      for (int e = 0; e < 16; ++e) acc[e / 4][e % 4] += of_stage[e / 4][e % 4];
    }
  }
  QC_UNROLL
  for (int e = 0; e < 16; ++e) {
    const int token = tile.token + own.token + e / 4;
    const int row = tile.row + own.row + e % 4;
    if (token < product.tokens && row < product.rows) product.finish(token, row, acc[e / 4][e % 4]);
  }
}

class PlainMultiplier final : public Multiplier {
 public:
  explicit PlainMultiplier(const Planning& planning) : function_(planning, multiply_plainly) {}

  void multiply(const Call& call, const Product& product) const override {
    const int64_t tiles = int64_t{ceil_div(product.tokens, side)} * ceil_div(product.rows, side);
    function_.launch(call, {dim3(Arguments::checked_extent("the count of tiles", tiles)), threads}, product);
  }

 private:
  GpuKernel<Product> function_;
};

}  // namespace

std::unique_ptr<Multiplier> plain_gpu_multiplier(const Planning& planning) {
  return std::make_unique<PlainMultiplier>(planning);
}

std::unique_ptr<Multiplier> gpu_multiplier_of_singles(const Planning& planning, const Product& /*planned*/,
                                                      Kernel& kernel) {
  const char* rounds = "would round f32 operands";
  choose_variant(planning.text("variant"),
                 {{"cublaslt", rounds}, {"tile_sm90", rounds}, {"tile_sm80", rounds}, {"plain"}})
      .explain(kernel);
  return plain_gpu_multiplier(planning);
}

}  // namespace qc::matmul
