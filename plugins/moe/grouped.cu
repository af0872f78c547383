// The grouped products by mma.sync. A block takes 64 rows by 128 columns, and each warp 32 of those: when
// gated, 16 of the gate and their 16 of up. Dense operands come by cp.async; the others are decoded on the
// way.
#include <quixicore/sdk/cuda/launch.hpp>
#include <quixicore/sdk/cuda/tiles.cuh>

#include "grouped.hpp"

namespace qc::moe {
namespace {

constexpr int threads = 128;
constexpr int tile_rows = 64;
constexpr int tile_columns = 128;
constexpr int step_depth = 64;
using Tile = SharedTile<step_depth>;
constexpr int stage_rows = tile_rows + tile_columns;

// A tile's column as a row of w, or -1.
template <class Product>
QC_DEVICE int weight_row(const Product& product, int part, int column) {
  const int n = product.is_gated ? part * tile_columns / 2 + column / 32 * 16 + column % 16
                                 : part * tile_columns + column;
  if (n >= product.outputs()) return -1;
  return product.is_gated && column % 32 >= 16 ? product.outputs() + n : n;
}

// Eight threads take a row. `plain` is where a row lies, if it may be copied as it is.
template <class T, int Rows, class Exists, class Plain, class Decode>
QC_DEVICE void load_rows(Tile to, bool copies, Exists exists, Plain plain, Decode decode) {
  const int column = static_cast<int>(threadIdx.x) % 8 * chunk_length;
#pragma unroll 4
  for (int row = static_cast<int>(threadIdx.x) / 8; row < Rows; row += threads / 8) {
    if (copies) {
      copy_async(to.from(row, column).address(), plain(row), exists(row));
      continue;
    }
    Floats<chunk_length> values{};
    if (exists(row)) values = decode(row);
    const auto pair = [&](int i) { return T::pack(values[2 * i], values[2 * i + 1]); };
    *reinterpret_cast<uint4*>(to.at(row, column)) = {pair(0), pair(1), pair(2), pair(3)};
  }
}

template <class T, ExpertLayout Layout>
__global__ void __launch_bounds__(threads)
    grouped_product(const __grid_constant__ GroupedProduct<Layout> product, int parts) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const auto part = static_cast<int>(blockIdx.x % parts);
  const RowTile tile = product.tile(static_cast<int>(blockIdx.x / parts), [&](int row, float value) {
    const int n = part * tile_columns + static_cast<int>(threadIdx.x);
    if (n < product.outputs()) product.y.row(row).put(n, value);
  });
  if (tile.count == 0) return;
  const int warp = warp_index();
  const Tile shared{dynamic_shared()};
  const auto stage = [&](int first) { return shared.from((first / step_depth & 1) * stage_rows); };
  float sums[tile_rows / 16][16] = {};
  QC_ROLLED
  for (int first = -step_depth; first < product.depth; first += step_depth) {
    wait_for_all_copies();
    __syncthreads();
    const int k = first + step_depth + static_cast<int>(threadIdx.x) % 8 * chunk_length;
    const Tile next = stage(first + step_depth);
    load_rows<T, tile_rows>(
        next, Layout != ExpertLayout::nvfp4 && product.is_aligned,
        [&](int row) { return row < tile.count && k < product.depth; },
        [&](int row) { return product.xs.row(tile.first + row).data + 2 * k; },
        [&](int row) { return product.activations(tile, row, k); });
    const auto n = [&](int column) { return weight_row(product, part, column); };
    load_rows<T, tile_columns>(
        next.from(tile_rows), product.is_dense && product.is_aligned,
        [&](int column) { return n(column) >= 0 && k < product.depth; },
        [&](int column) { return product.w.row(tile.expert, n(column)).data + 2 * k; },
        [&](int column) { return product.weights(tile.expert, n(column), k); });
    if (first >= 0)
      add_row_products<T, step_depth>(sums, stage(first), stage(first).from(tile_rows + 32 * warp));
  }
  wait_for_all_copies();

  // Through shared memory, so that the stores are neighbours and their code is short.
  constexpr int stride = tile_columns + 8;
  auto* const results = reinterpret_cast<float*>(shared.bytes);
  __syncthreads();
  QC_UNROLL
  for (int e = 0; e < tile_rows; ++e)
    results[(e / 16 * 16 + sum_row(sum_half(e % 16))) * stride + 32 * warp + sum_column(e % 16)] =
        sums[e / 16][e % 16];
  __syncthreads();
  const int n = weight_row(product, part, static_cast<int>(threadIdx.x));
  if (n < 0 || n >= product.outputs()) return;
  QC_ROLLED
  for (int row = 0; row < tile.count; ++row) {
    const float* own = results + row * stride + threadIdx.x;
    product.finish(tile, row, n, own[0], product.is_gated ? own[16] : 0);
  }
}

template <ExpertLayout Layout>
class CudaGrouped : public Kernel {
  static_assert(GroupedProduct<Layout>::tile_rows == tile_rows);

 public:
  explicit CudaGrouped(const Planning& planning) {
    Arguments in(planning, slots_);
    const GroupedProduct<Layout> planned(in);
    const auto kernel =
        planned.dtype == QC_F16 ? grouped_product<F16, Layout> : grouped_product<BF16, Layout>;
    function_ = GpuFunction(planning, reinterpret_cast<const void*>(kernel), true);
  }

  void run(const Call& call) const override {
    Arguments in(call, slots_);
    const GroupedProduct<Layout> product(in);
    const int parts = ceil_div(product.columns, tile_columns);
    const dim3 blocks(Arguments::checked_extent("the count of tiles", product.tiles() * parts));
    function_.launch(call, {blocks, threads, 2 * stage_rows * Tile::stride, 1, true}, product, parts);
  }

 private:
  std::vector<Slot> slots_;
  GpuFunction function_;
};

}  // namespace

void add_cuda_products(Plugin& plugin) { add_grouped_products<CudaGrouped>(plugin, QC_CUDA); }

}  // namespace qc::moe
