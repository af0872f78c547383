// Products without the tensor cores: of f32, which those would round, and of views with no contiguous axis.
#include <quixicore/sdk/cuda/cache_hints.cuh>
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

// Few outputs, such as a router's for a few tokens, would leave those tiles to a few SMs. Here a block takes
// 4 by 4, and its threads share K.
constexpr int small_side = 4;
constexpr int most_small_tiles = 1024;

bool is_in_quads(const Product& product) {
  const auto is_packed = [](const Operand& matrix) {
    return matrix.aligned() && !matrix.transposed && matrix.gap == 0;
  };
  return product.dtype == QC_F32 && product.terms == 1 && product.cols % 4 == 0 && is_packed(product.x) &&
         is_packed(product.w);
}

__global__ void __launch_bounds__(threads) multiply_few(const __grid_constant__ Product product) {
  constexpr int outputs = small_side * small_side;
  __shared__ float of_warps[threads / 32][outputs];
  let_next_kernel_start();
  const int first_token = static_cast<int>(blockIdx.y) * small_side,
            first_row = static_cast<int>(blockIdx.x) * small_side;
  const float4 *x[small_side], *w[small_side];
  QC_UNROLL
  for (int i = 0; i < small_side; ++i) {
    x[i] = reinterpret_cast<const float4*>(product.x.row(smaller(first_token + i, product.tokens - 1)));
    w[i] = reinterpret_cast<const float4*>(product.w.row(smaller(first_row + i, product.rows - 1)));
    if (32 * threadIdx.x < product.cols) prefetch_line(w[i] + 8 * threadIdx.x);
  }
  prefetch_parameter(product);
  wait_for_previous_kernel();
  float acc[outputs] = {};
#pragma unroll 2
  for (int quad = threadIdx.x; quad < product.cols / 4; quad += threads) {
    QC_UNROLL
    for (int e = 0; e < outputs; ++e) {
      const float4 a = x[e / small_side][quad], b = w[e % small_side][quad];
      acc[e] = fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, acc[e]))));
    }
  }
  QC_UNROLL
  for (float& sum : acc) sum = warp_reduce(sum, Add{});
  QC_UNROLL
  for (int e = 0; e < outputs && lane_index() == 0; ++e) of_warps[threadIdx.x / 32][e] = acc[e];
  __syncthreads();
  const int token = first_token + static_cast<int>(threadIdx.x) / small_side;
  const int row = first_row + static_cast<int>(threadIdx.x) % small_side;
  if (threadIdx.x >= outputs || token >= product.tokens || row >= product.rows) return;
  float total = 0;
  QC_UNROLL
  for (const auto& of_warp : of_warps) total += of_warp[threadIdx.x];
  product.finish(token, row, total);
}

class PlainMultiplier final : public Multiplier {
 public:
  explicit PlainMultiplier(const Planning& planning)
      : function_(planning, multiply_plainly), for_few_(planning, multiply_few) {}

  void multiply(const Call& call, const Product& product) const override {
    const dim3 small_tiles(ceil_div(product.rows, small_side), ceil_div(product.tokens, small_side));
    if (is_in_quads(product) && int64_t{small_tiles.x} * small_tiles.y <= most_small_tiles)
      return for_few_.launch(call, {.blocks = small_tiles, .threads = threads, .dependent = true}, product);
    const int64_t tiles = int64_t{ceil_div(product.tokens, side)} * ceil_div(product.rows, side);
    function_.launch(call, {dim3(Arguments::checked_extent("the count of tiles", tiles)), threads}, product);
  }

 private:
  GpuKernel<Product> function_, for_few_;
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
