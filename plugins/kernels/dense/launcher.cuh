// Chooses a dense matmul kernel for a product, and launches it. See product.hpp.
#pragma once

#include <kernels/common/variants.hpp>
#include <kernels/dense/gemm_sm80.cuh>
#include <kernels/dense/gemm_sm90.cuh>
#include <quixicore/sdk/cuda/launch.hpp>

#include <map>

namespace qc::kernels::dense {

template <class Product>
class Launcher {
 public:
  // `variant` is auto, tile_sm90 or tile_sm80. The caller may know an obstacle to tile_sm90.
  Launcher(const Planning& planning, const std::string& variant, int cols, const char* obstacle = nullptr)
      : ordinal_(planning.raw().device.ordinal),
        gpu_(*planning.raw().gpu),
        ampere_{{planning, gemm_kernel<AmpereGemm<Product, false>>, true},
                {planning, gemm_kernel<AmpereGemm<Product, true>>, true}} {
    if (obstacle == nullptr)
      obstacle = cols == 0 ? "needs K to be at least 1" : unless_hopper(ampere_[0].compiled_arch());
    if (choose_variant(variant, {{"tile_sm90", obstacle}, {"tile_sm80"}}).name != "tile_sm90") return;
    for (const int rows : hopper_tile_rows) {
      if (has_hopper_tile(Product::operands, rows))
        hopper_.try_emplace(rows, planning, hopper_kernel<Product>(rows), true);
    }
  }

  void explain(Extents planned, Kernel& kernel) const {
    kernel.variant = hopper_.empty() ? "tile_sm80" : "tile_sm90";
    if (planned.tokens == 0 || planned.rows == 0) {
      kernel.reason = "the product is empty";
    } else if (hopper_.empty()) {
      const AmpereTile tile =
          ampere_tile(Product::operands, takes_large_ampere_tile(planned, gpu_.multiprocessors));
      kernel.reason = "mma.sync on " + tile_text(tile.tokens, tile.rows);
    } else {
      const HopperTiling tiling = hopper_tiling(planned);
      kernel.reason = "wgmma on " + tile_text(tiling.tokens, tiling.rows) +
                      (tiling.token_blocks > 1 ? ", in pairs that share weights" : "") +
                      (tiling.row_blocks > 1 ? ", in pairs that share tokens" : "") +
                      "; rows that are not aligned to 16 bytes take tile_sm80";
    }
  }

  // The product is not empty.
  void launch(const Call& call, const Product& product) const {
    if (!hopper_.empty() && copy_engine_reads(product, product.x, product.tokens) &&
        copy_engine_reads(product, product.w, product.rows))
      return launch_on_hopper(call, product);
    const Extents extents{product.tokens, product.rows};
    const bool is_large = takes_large_ampere_tile(extents, gpu_.multiprocessors);
    const AmpereTile tile = ampere_tile(Product::operands, is_large);
    ampere_[is_large].launch(call, {dim3(tile.count(extents)), tile.threads(), tile.shared_bytes(), 1, true},
                             product);
  }

 private:
  static std::string tile_text(int tokens, int rows) {
    return "tiles of " + std::to_string(tokens) + " tokens by " + std::to_string(rows) + " rows";
  }

  template <class Matrix>
  static bool copy_engine_reads(const Product& product, const Matrix& matrix, int lines) {
    return matrix.aligned() && of_term(matrix, terms_of(product) - 1).aligned() &&
           matrix.stride >= operand_bytes<Product> * (is_transposed(matrix) ? lines : product.cols);
  }

  [[nodiscard]] HopperTiling hopper_tiling(Extents extents) const {
    return choose_hopper_tiling(Product::operands, extents, gpu_.multiprocessors,
                                gpu_.shared_bytes_per_block);
  }

  void launch_on_hopper(const Call& call, const Product& product) const {
    const Extents extents{product.tokens, product.rows, is_transposed(product.x), is_transposed(product.w)};
    const HopperTiling tiling = hopper_tiling(extents);
    const auto map = [&](const auto& matrix, int lines, int box) {
      BoxedMatrix boxed{matrix.data, operand_bytes<Product>, lines, product.cols, matrix.stride, box};
      if (is_transposed(matrix)) {
        std::swap(boxed.rows, boxed.cols);
        boxed.box_rows = square_lines;
      }
      return make_tensor_map(ordinal_, boxed);
    };
    OperandMaps<Product> maps{};
    for (int term = 0; term < terms_of(product); ++term) {
      maps.x[term] = map(of_term(product.x, term), product.tokens, tiling.token_box());
      maps.w[term] = map(of_term(product.w, term), product.rows, tiling.row_box());
    }
    const Grid grid{dim3(tiling.resident_blocks(extents, gpu_.multiprocessors)), HopperTiling::threads,
                    tiling.shared_bytes(), tiling.cluster_blocks(), true};
    hopper_.at(tiling.rows).launch(call, grid, {product, tiling, maps});
  }

  int32_t ordinal_;
  qc_gpu_info gpu_;
  GpuKernel<Product> ampere_[2];  // small tiles, and large
  std::map<int, GpuKernel<HopperParams<Product>>>
      hopper_;  // by the tile's rows; empty when it is not to be used
};

}  // namespace qc::kernels::dense
