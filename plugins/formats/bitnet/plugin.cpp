// The plugin's entry point, which adds qgemm_int to the operations that every format has.
#include <kernels/common/variants.hpp>
#include <kernels/qgemm/int8_arguments.hpp>

#include <optional>

#include "int_gemm.hpp"
#ifdef QC_WITH_CUDA
#include "widened_gemm.hpp"
#endif

namespace qc::formats {
namespace {

constexpr int block_length = Bitnet::block_length;

class TernaryGemm : public IntGemmKernel {
 protected:
  explicit TernaryGemm(const Planning& planning) : IntGemmKernel(planning), wq_(planning.slot("wq")) {}

  [[nodiscard]] TernaryProduct with_weights(const Call& call, const IntProduct& product) const {
    const qc_weights& weights = *call.weights(wq_);
    return {product, static_cast<const uint8_t*>(weights.data), weights.layout != QC_CANONICAL};
  }

 private:
  Slot wq_;
};

struct TernaryBlock {
  float scale;
  int8_t weights[block_length];
};

TernaryBlock read_block(const TernaryProduct& product, int64_t row, int index) {
  TernaryBlock block{};
  if (!product.prepared) {
    const uint8_t* bytes = product.canonical_block(row, index);
    block.scale = block_scale(bytes);
    for (int i = 0; i < block_length; ++i)
      block.weights[i] = static_cast<int8_t>(Bitnet::Codes::get(bytes, i) - 1);
    return block;
  }
  const uint8_t* tile = product.prepared_tile(row, index / BitnetLayout::blocks_per_k_block);
  const auto tile_row = static_cast<uint32_t>(row % tile_rows);
  const uint32_t column = index % BitnetLayout::blocks_per_k_block * block_length;
  block.scale = block_scale(BitnetLayout::side(tile + BitnetLayout::side_offset, tile_row, column));
  for (int i = 0; i < block_length; ++i)
    block.weights[i] = static_cast<int8_t>(BitnetLayout::code(tile, tile_row, column + i) - 1);
  return block;
}

class CpuTernaryGemm : public TernaryGemm {
 public:
  explicit CpuTernaryGemm(const Planning& planning) : TernaryGemm(planning) {}

 private:
  void multiply(const Call& call, const IntProduct& given) const override {
    constexpr int64_t tile_tokens = 64;  // These share the decoding of a block.
    const TernaryProduct product = with_weights(call, given);
    parallel_for(ceil_div<int64_t>(product.tokens, tile_tokens) * product.rows, [&](int64_t task) {
      const int64_t row = task % product.rows;
      const int64_t first = task / product.rows * tile_tokens;
      const int64_t count = smaller(tile_tokens, product.tokens - first);
      float acc[tile_tokens] = {};
      for (int index = 0; index < product.blocks(); ++index) {
        const TernaryBlock block = read_block(product, row, index);
        for (int64_t token = 0; token < count; ++token) {
          const int8_t* x = product.x.row(first + token) + index * block_length;
          int32_t dot = 0;
          for (int i = 0; i < block_length; ++i) dot += x[i] * block.weights[i];
          acc[token] += block.scale * static_cast<float>(dot);
        }
      }
      for (int64_t token = 0; token < count; ++token) product.finish(first + token, row, acc[token]);
    });
  }
};

#ifdef QC_WITH_CUDA
class CudaTernaryGemm : public TernaryGemm {
 public:
  explicit CudaTernaryGemm(const Planning& planning)
      : TernaryGemm(planning),
        stage_(planning, ternary_staging_kernel()),
        multiply_(planning, ternary_gemm_kernel()) {
    const char* drawback = planned().dtype == QC_F32 ? "adds less exactly than an f32 result shows"
                           : planned().tokens <= most_narrow_tokens ? "is slower for so few tokens"
                                                                    : nullptr;
    const char* obstacle = planned().cols == 0 ? "needs K > 0" : unless_hopper(multiply_.compiled_arch());
    choose_variant(planning.text("variant"), {{"tile_sm90", obstacle, drawback}, {"tile_sm80"}})
        .explain(*this);
    workspace_bytes = staged_bytes(planned());
    if (variant != "tile_sm90") return;
    workspace_bytes = larger(workspace_bytes, widened_.emplace(planning, planned()).workspace_bytes());
    if (planning.text("variant") != "auto") narrow_tokens_ = 0;
  }

 private:
  static constexpr int most_narrow_tokens = 12;

  static int64_t staged_bytes(const IntProduct& product) {
    return int64_t{product.tokens} * round_up(product.cols, k_tile_cols);
  }

  void multiply(const Call& call, const IntProduct& given) const override {
    TernaryProduct product = with_weights(call, given);
    if (widened_ && product.prepared && product.tokens > narrow_tokens_) return widened_->run(call, product);
    product.staged = static_cast<uint32_t*>(call.launch().workspace);
    Grid staging = grid_for(staged_bytes(product) / 4, ternary_threads);
    staging.dependent = true;
    stage_.launch(call, staging, product);
    const dim3 blocks(ceil_div(product.tokens, ternary_tile_tokens) * ceil_div(product.rows, n_tile_rows));
    multiply_.launch(call, {.blocks = blocks, .threads = ternary_threads, .dependent = true}, product);
  }

  GpuKernel<TernaryProduct> stage_, multiply_;
  std::optional<WidenedGemm> widened_;
  int narrow_tokens_ = most_narrow_tokens;  // So few stay in int8.
};
#endif

}  // namespace
}  // namespace qc::formats

QC_PLUGIN(plugin) {
  qc::sdk::add_format_operations(plugin);
  plugin.add<qc::formats::CpuTernaryGemm>("qgemm_int", QC_CPU, QC_PLUGIN_NAME);
#ifdef QC_WITH_CUDA
  plugin.add<qc::formats::CudaTernaryGemm>("qgemm_int", QC_CUDA, QC_PLUGIN_NAME);
#endif
}
