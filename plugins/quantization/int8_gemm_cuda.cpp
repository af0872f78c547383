#include <quixicore/sdk/cuda/launch.hpp>
#include <quixicore/sdk/cuda/tensor_map.hpp>

#include <map>

#include "int8_tiles.hpp"
#include "kernels.hpp"

namespace qc::quantization {
namespace {

bool copy_engine_reads(Int8Rows matrix, int cols) { return matrix.aligned() && matrix.stride >= cols; }

std::string tile_text(int tokens, int rows) {
  return "tiles of " + std::to_string(tokens) + " tokens by " + std::to_string(rows) + " rows";
}

class CudaInt8Gemm : public Int8GemmKernel {
 public:
  explicit CudaInt8Gemm(const Planning& planning)
      : Int8GemmKernel(planning),
        ordinal_(planning.raw().device.ordinal),
        gpu_(*planning.raw().gpu),
        ampere_{{planning, ampere_int8_kernel(0), true}, {planning, ampere_int8_kernel(1), true}} {
    const std::string wanted = planning.text("variant");
    const bool has_wgmma = ampere_[0].compiled_arch() == 90;
    if (wanted == "tile_sm90" && !has_wgmma)
      throw Error(QC_NOT_IMPLEMENTED, "the variant tile_sm90 needs an sm90 GPU and a build for it");
    if (wanted == "tile_sm90" && planned().cols == 0)
      throw Error(QC_NOT_IMPLEMENTED, "the variant tile_sm90 needs K to be at least 1");
    if (has_wgmma && wanted != "tile_sm80" && planned().cols > 0) {
      for (const int rows : hopper_tile_rows)
        hopper_.try_emplace(rows, planning, hopper_int8_kernel(rows), true);
    }
    explain();
  }

 private:
  void explain() {
    variant = hopper_.empty() ? "tile_sm80" : "tile_sm90";
    if (planned().tokens == 0 || planned().rows == 0) {
      reason = "the product is empty";
    } else if (hopper_.empty()) {
      const AmpereTile& tile = ampere_tiles[choose_ampere_tile(planned(), gpu_.multiprocessors)];
      reason = "mma.sync on " + tile_text(tile.tokens, tile.rows);
    } else {
      const HopperTiling tiling =
          choose_hopper_tiling(planned(), gpu_.multiprocessors, gpu_.shared_bytes_per_block);
      reason = "wgmma on " + tile_text(tiling.tokens, tiling.rows) +
               (tiling.token_blocks > 1 ? ", in pairs that share weights" : "") +
               (tiling.row_blocks > 1 ? ", in pairs that share tokens" : "") +
               "; rows that are not aligned to 16 bytes take tile_sm80";
    }
  }

  void multiply(const Call& call, const IntProduct& given) const override {
    const Int8Product product = with_weights(call, given);
    if (!hopper_.empty() && copy_engine_reads(product.x, product.cols) &&
        copy_engine_reads(product.w, product.cols))
      return multiply_on_hopper(call, product);
    const int index = choose_ampere_tile(product, gpu_.multiprocessors);
    const AmpereTile& tile = ampere_tiles[index];
    ampere_[index].launch(call, {dim3(tile.count(product)), tile.threads(), tile.shared_bytes(), 1, true},
                          product);
  }

  void multiply_on_hopper(const Call& call, const Int8Product& product) const {
    const HopperTiling tiling =
        choose_hopper_tiling(product, gpu_.multiprocessors, gpu_.shared_bytes_per_block);
    const auto map = [&](Int8Rows matrix, int lines, int box) {
      return make_tensor_map(ordinal_, {matrix.data, 1, lines, product.cols, matrix.stride, box});
    };
    const Grid grid{dim3(tiling.resident_blocks(product, gpu_.multiprocessors)), HopperTiling::threads,
                    tiling.shared_bytes(), tiling.cluster_blocks(), true};
    hopper_.at(tiling.rows)
        .launch(call, grid, product, tiling, map(product.x, product.tokens, tiling.token_box()),
                map(product.w, product.rows, tiling.row_box()));
  }

  int32_t ordinal_;
  qc_gpu_info gpu_;
  GpuFunction ampere_[std::size(ampere_tiles)];
  std::map<int, GpuFunction> hopper_;  // by the tile's rows; empty when it is not to be used
};

}  // namespace

void add_cuda_int8_gemm(Plugin& plugin) { plugin.add<CudaInt8Gemm>("qgemm_int", QC_CUDA, "int8"); }

}  // namespace qc::quantization
