// The grouped products, as a composition on the multistage main loop. A block takes 64 rows by 128 columns,
// and each warp 32 of those: when gated, 16 of the gate and their 16 of up. Dense operands come by cp.async;
// the others are decoded on the way.
#include <kernels/qgemm/mainloop/multistage.cuh>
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

template <ExpertLayout Layout>
struct GroupedParams {
  GroupedProduct<Layout> product;
  int parts;  // along N
};

struct GroupedTile {
  RowTile rows;
  int part;
};

// Rows that have no product are marked here.
template <ExpertLayout Layout>
struct ExpertScheduler {
  using Params = GroupedParams<Layout>;
  static constexpr bool is_persistent = false;

  const Params& params;
  GroupedTile tile;

  QC_DEVICE explicit ExpertScheduler(const Params& given) : params(given) {}

  QC_DEVICE bool start() {
    wait_for_previous_kernel();
    tile.part = static_cast<int>(blockIdx.x % params.parts);
    tile.rows = params.product.tile(static_cast<int>(blockIdx.x / params.parts), [&](int row, float value) {
      const int n = tile.part * tile_columns + static_cast<int>(threadIdx.x);
      if (n < params.product.outputs()) params.product.y.row(row).put(n, value);
    });
    return tile.rows.count > 0;
  }
};

template <class T>
struct PaddedTileMma {
  float acc[tile_rows / 16][16] = {};

  QC_DEVICE void add(Tile stage) {
    add_row_products<T, step_depth>(acc, stage, stage.from(tile_rows + 32 * warp_index()));
  }
};

template <class T, ExpertLayout Layout>
class ExpertStages {
 public:
  using Params = GroupedParams<Layout>;
  static constexpr bool lets_next_kernel_start = true;
  static constexpr bool warms_up = false;
  static constexpr int threads = moe::threads;
  static constexpr int min_blocks = 0;
  static constexpr int bytes = stage_rows * Tile::stride;

  QC_DEVICE ExpertStages(const Params& params, const GroupedTile& tile)
      : product_(params.product), tile_(tile) {}

  QC_DEVICE static int count() { return 2; }
  [[nodiscard]] QC_DEVICE Steps steps() const { return {0, ceil_div(product_.depth, step_depth)}; }
  QC_DEVICE static void wait() { wait_for_copies<0>(); }

  QC_DEVICE void fill(int step, uint8_t* stage) const {
    const RowTile& rows = tile_.rows;
    const int k = step * step_depth + static_cast<int>(threadIdx.x) % 8 * chunk_length;
    load_rows<T, tile_rows>(
        {stage}, Layout != ExpertLayout::nvfp4 && product_.is_aligned,
        [&](int row) { return row < rows.count && k < product_.depth; },
        [&](int row) { return product_.xs.row(rows.first + row).data + 2 * k; },
        [&](int row) { return product_.activations(rows, row, k); });
    const auto n = [&](int column) { return weight_row(product_, tile_.part, column); };
    load_rows<T, tile_columns>(
        Tile{stage}.from(tile_rows), product_.is_dense && product_.is_aligned,
        [&](int column) { return n(column) >= 0 && k < product_.depth; },
        [&](int column) { return product_.w.row(rows.expert, n(column)).data + 2 * k; },
        [&](int column) { return product_.weights(rows.expert, n(column), k); });
  }

  template <class Mma>
  QC_DEVICE static Mma make(uint8_t* /*shared*/) {
    return {};
  }

  QC_DEVICE static void multiply(PaddedTileMma<T>& mma, int /*step*/, uint8_t* stage) { mma.add({stage}); }

 private:
  const GroupedProduct<Layout>& product_;
  const GroupedTile& tile_;
};

// Through shared memory, so that the stores are neighbours and their code is short.
template <ExpertLayout Layout>
class ExpertEpilogue {
 public:
  QC_DEVICE ExpertEpilogue(const GroupedParams<Layout>& params, const GroupedTile& tile)
      : product_(params.product), tile_(tile) {}

  template <class Mma>
  QC_DEVICE static void take(const Mma& mma, uint8_t* scratch) {
    float* const results = reinterpret_cast<float*>(scratch) + 32 * warp_index();
    QC_UNROLL
    for (int e = 0; e < tile_rows; ++e)
      results[(e / 16 * 16 + acc_row(acc_half(e % 16))) * stride + acc_column(e % 16)] =
          mma.acc[e / 16][e % 16];
  }

  QC_DEVICE void store(const uint8_t* scratch) const {
    __syncthreads();
    const int n = weight_row(product_, tile_.part, static_cast<int>(threadIdx.x));
    if (n < 0 || n >= product_.outputs()) return;
    QC_ROLLED
    for (int row = 0; row < tile_.rows.count; ++row) {
      const float* own = reinterpret_cast<const float*>(scratch) + row * stride + threadIdx.x;
      product_.finish(tile_.rows, row, n, own[0], product_.is_gated ? own[16] : 0);
    }
  }

 private:
  static constexpr int stride = tile_columns + 8;

  const GroupedProduct<Layout>& product_;
  const GroupedTile& tile_;
};

template <class T, ExpertLayout Layout>
using GroupedGemm = Gemm<ExpertStages<T, Layout>, PaddedTileMma<T>, MultistageMainloop,
                         ExpertScheduler<Layout>, ExpertEpilogue<Layout>>;

template <ExpertLayout Layout>
class CudaGrouped : public Kernel {
  static_assert(GroupedProduct<Layout>::tile_rows == tile_rows);

 public:
  explicit CudaGrouped(const Planning& planning) {
    Arguments in(planning, slots_);
    const GroupedProduct<Layout> planned(in);
    function_ = {planning,
                 planned.dtype == QC_F16 ? gemm_kernel<GroupedGemm<F16, Layout>>
                                         : gemm_kernel<GroupedGemm<BF16, Layout>>,
                 true};
  }

  void run(const Call& call) const override {
    Arguments in(call, slots_);
    const GroupedProduct<Layout> product(in);
    const int parts = ceil_div(product.columns, tile_columns);
    const dim3 blocks(Arguments::checked_extent("the count of tiles", product.tiles() * parts));
    function_.launch(call, {blocks, threads, 2 * stage_rows * Tile::stride, 1, true}, {product, parts});
  }

 private:
  std::vector<Slot> slots_;
  GpuKernel<GroupedParams<Layout>> function_;
};

}  // namespace

void add_cuda_products(Plugin& plugin) { add_grouped_products<CudaGrouped>(plugin, QC_CUDA); }

}  // namespace qc::moe
