// The epilogues of the SDK's dense kernels, and the multiplier that launches them.
#pragma once

#include <kernels/dense/launcher.cuh>
#include <kernels/dense/strip_writer.cuh>

#include "operations.hpp"

namespace qc::matmul {
using dense::Corner;
using dense::Operands;

struct alignas(16) TileFactors {
  ColumnFactors columns[dense::most_tile_rows];
  float gates[dense::most_tile_rows];
  float tokens[dense::most_tile_tokens];
};

template <Operands Kind>
struct TiledProduct : Product {
  static constexpr Operands operands = Kind;
  using Factors = TileFactors;
};

// By `threads` threads together, for a tile of `tokens` by `rows`.
template <Operands Kind>
QC_DEVICE void load_factors(const TiledProduct<Kind>& product, Corner tile, int tokens, int rows, int thread,
                            int threads, TileFactors& factors) {
  if constexpr (Kind != Operands::int8) {
    QC_ROLLED
    for (int i = thread; i < smaller(rows, product.rows - tile.row); i += threads) {
      factors.columns[i] = product.column_factors(tile.row + i);
      if (product.gate.present()) factors.gates[i] = product.gate.row().get(tile.row + i);
    }
  }
  if constexpr (Kind == Operands::e4m3) {
    QC_ROLLED
    for (int i = thread; i < smaller(tokens, product.tokens - tile.token); i += threads)
      factors.tokens[i] = product.token_scale(tile.token + i);
  }
}

// Four lanes fill a sector, so these go straight out.
template <int Count>
QC_DEVICE void store_acc(const Product& product, const TileFactors& /*factors*/, Corner tile, Corner part,
                         const int32_t (&acc)[Count], uint8_t* /*staging*/) {
  const bool in_pairs =
      (reinterpret_cast<uintptr_t>(product.y) / 4 | product.y_stride | product.rows) % 2 == 0;
  QC_UNROLL
  for (int e = 0; e < Count; e += 2) {
    const int token = tile.token + part.token + acc_row(acc_half(e));
    const int row = tile.row + part.row + acc_column(e);
    if (token >= product.tokens || row >= product.rows) continue;
    int32_t* to = product.integers(token) + row;
    if (in_pairs) {
      *reinterpret_cast<int2*>(to) = {acc[e], acc[e + 1]};
    } else {
      to[0] = acc[e];
      if (row + 1 < product.rows) to[1] = acc[e + 1];
    }
  }
}

// The residual crosses shared memory, so that loads are whole lines of it.
template <int Count>
QC_DEVICE void gate_and_add_residual(const Product& product, Corner corner, const float* gates,
                                     float (&values)[Count], uint8_t* staging) {
  constexpr int vectors = Count / 4;
  const SharedTile<2 * Count> staged{staging};
  const auto* first = product.residual.row(corner.token).data + 2 * corner.row;
  const int64_t stride = product.residual.strides[0];
  const auto inside = [&](int token, int row) {
    return corner.token + token < product.tokens && corner.row + row < product.rows;
  };
  if ((reinterpret_cast<uintptr_t>(first) | stride | 2 * product.rows) % 16 == 0) {
    QC_UNROLL
    for (int i = 0; i < 16 * vectors; i += 32) {
      const int token = (i + lane_index()) / vectors;
      const int row = lane_index() % vectors * 8;
      const bool valid = inside(token, row);
      copy_async(staged.from(token, row).address(),
                 valid ? first + token * stride + 2 * row : product.residual.data, valid);
    }
    wait_for_all_copies();
  } else {
    QC_ROLLED
    for (int i = lane_index(); i < 32 * Count; i += 32) {
      const int token = i / (2 * Count);
      const int row = i % (2 * Count);
      if (inside(token, row))
        *reinterpret_cast<uint16_t*>(staged.at(token, row)) =
            reinterpret_cast<const uint16_t*>(first + token * stride)[row];
    }
  }
  __syncwarp();
  QC_UNROLL
  for (int e = 0; e < Count; ++e) {
    const auto pair = *reinterpret_cast<const uint32_t*>(staged.at(acc_row(acc_half(e)), acc_column(e & ~1)));
    const float residual = product.dtype == QC_F16 ? half_of<F16>(pair, e % 2) : half_of<BF16>(pair, e % 2);
    values[e] = fmaf(values[e], gates[acc_column(e)], residual);
  }
  __syncwarp();
}

template <Activation::Kind Kind, int Count>
QC_DEVICE void activate(Activation activation, float (&values)[Count]) {
  if (activation.kind != Kind) return;
  activation.kind = Kind;
  QC_UNROLL
  for (float& value : values) value = activation(value);
}

// By a warp, for its 16 tokens by 2 * Count rows, which start at `part` within the tile.
template <Operands Kind, int Count>
QC_DEVICE void store_acc(const TiledProduct<Kind>& product, const TileFactors& factors, Corner tile,
                         Corner part, const float (&acc)[Count], uint8_t* staging) {
  constexpr int strip_rows = smaller(2 * Count, 64);
  if (tile.token + part.token >= product.tokens) return;
  QC_UNROLL
  for (int first = 0; first < 2 * Count; first += strip_rows) {
    const Corner corner{tile.token + part.token, tile.row + part.row + first};
    float values[strip_rows / 2];
    QC_UNROLL
    for (int e = 0; e < strip_rows / 2; ++e) {
      const float sum = acc[first / 2 + e];
      const ColumnFactors column = factors.columns[part.row + first + acc_column(e)];
      values[e] = Kind == Operands::halves
                      ? sum + column.bias
                      : sum * factors.tokens[part.token + acc_row(acc_half(e))] * column.scale;
    }
    if constexpr (Kind == Operands::halves) {
      activate<Activation::Kind::sigmoid_weighted>(product.activation, values);
      activate<Activation::Kind::gelu_erf>(product.activation, values);
      if (product.gate.present())
        gate_and_add_residual(product, corner, factors.gates + part.row + first, values, staging);
    }
    dense::StripWriter<Product, strip_rows>{product, corner, staging}.write(values);
  }
}

template <Operands Kind>
class TiledMultiplier final : public Multiplier {
 public:
  // Where cuBLASLt is forced, this takes the products that it refuses.
  TiledMultiplier(const Planning& planning, const Product& planned, Kernel& kernel,
                  const char* hopper_obstacle = nullptr)
      : launcher_(planning, planning.text("variant") == "cublaslt" ? "auto" : planning.text("variant"),
                  planned.cols, hopper_obstacle) {
    launcher_.explain({planned.tokens, planned.rows}, kernel);
  }

  void multiply(const Call& call, const Product& product) const override {
    launcher_.launch(call, {product});
  }

 private:
  dense::Launcher<TiledProduct<Kind>> launcher_;
};

}  // namespace qc::matmul
