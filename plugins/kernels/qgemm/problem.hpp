// One matmul, as plain values that the CPU kernel and every main loop share. All that varies without
// changing the inner loop is a run-time field here, which keeps a format's instantiations few.
#pragma once

#include <kernels/common/divisor.hpp>
#include <kernels/qgemm/epilogue/f32_range.hpp>
#include <kernels/qgemm/epilogue/selection.hpp>
#include <kernels/qgemm/layout/prepared.hpp>
#include <quixicore/sdk/activations.hpp>

namespace qc::kernels {

// Rows of a tensor, whose last axis is contiguous.
struct Rows {
  void* data;
  int64_t stride;  // in elements
};

// What happens to a finished sum, after its bias.
struct EpilogueParams {
  enum class Mode : int32_t {
    store,   // y = glu.activation(sum) + residual
    gate,    // y = glu(sum of row n, sum of its up row)
    select,  // see Selection; there is no y
  };

  Mode mode;
  qc_dtype bias_dtype;
  qc_dtype y_dtype;         // and the residual's
  TokenScale* token_scale;  // may be null
  Glu glu;
  Rows residual;  // may be null
  Selection selection;
};

// x becomes rms_norm(x + residual), or gate(x) * up, or stays as it is. All the tensors have x's dtype.
struct Prologue {
  const void* weight;  // null for no norm
  Rows residual, sum;  // may be null
  float eps, weight_offset;
  Rows up;  // null for no gate
  Activation gate;
};

struct Matrix {
  PackedWeights w;
  Rows bias;  // a row for each expert; may be null
  Rows y;
  int32_t n_tiles;
};

// Neighbouring tokens that use the same expert.
struct TokenTile {
  int32_t first;
  int32_t count;  // 0 when there is nothing to do
  int32_t id;     // of the expert, or -1 if there is no such expert

  // Such a tile goes through the main loop with the first expert, and the epilogue makes its outputs NaN.
  [[nodiscard]] QC_HD bool is_spoilt() const { return id < 0; }
  [[nodiscard]] QC_HD int32_t expert() const { return larger(id, 0); }
};

struct NTilePlace {
  int32_t matrix;
  int32_t n_tile;  // within it
};

// The products behind one output: that of its row, and of its up row if there is a gate.
struct OutputSums {
  float own = 0;
  float up = 0;
};

struct Problem {
  static constexpr int max_matrices = 3;

  // For the tensor-core pipelines: 16-bit, with every row aligned to 16 bytes. The streaming one also takes
  // f32, and rounds it to bf16.
  Rows x;
  qc_dtype x_dtype;
  int32_t tokens;
  int32_t cols;
  int32_t k_blocks;
  int32_t n_tiles;       // of all matrices
  int32_t block_tokens;  // tokens that share an entry of block_expert; all of them without one
  int32_t tile_tokens;   // This and the next three are set by cut_tokens().
  int32_t token_tiles;
  int32_t tiles_per_block;
  Divisor by_tiles_per_block;
  Divisor by_tokens_per_row;  // of x. Above 1, a token is one choice of an expert, and has a block to itself.
  const int32_t* block_expert;  // may be null
  Divisor by_choices;           // It may come in rows of a token's choices,
  int64_t choices_gap;          // with so many entries between them.
  uint32_t* status;             // may be null
  bool constant_weights;        // they may be read before the previous kernel has finished
  bool starts_next_late;        // A streaming kernel then lets it start only once it has its own inputs.
  bool choices_are_ready;       // The previous kernel did so, and had them as inputs.
  bool has_outer_scale;         // in any matrix
  int32_t matrix_count;
  int32_t up_matrix;  // With a gate, the up rows are those of this matrix
  int32_t up_row;     // from this one on. Both are 0 without.
  EpilogueParams epilogue;
  Matrix matrices[max_matrices];  // They share x.

  [[nodiscard]] QC_HD bool gated() const { return epilogue.mode == EpilogueParams::Mode::gate; }

  // N-tiles that must stay in one block of threads.
  [[nodiscard]] QC_HD int n_tile_granule() const { return gated() ? 2 : 1; }

  // The matrices that have a y of their own, and the columns of that.
  [[nodiscard]] QC_HD int result_count() const { return matrix_count - up_matrix; }
  [[nodiscard]] QC_HD int64_t outputs(const Matrix& matrix) const { return matrix.w.info.rows - up_row; }

  // Kernels count n-tiles through all matrices, and with a gate's n-tile followed by its up n-tile.
  [[nodiscard]] QC_HD NTilePlace locate(int32_t n_tile) const {
    if (gated()) return {n_tile & up_matrix, (n_tile >> 1) + (n_tile & 1) * (up_row / n_tile_rows)};
    if (matrix_count == 1 || n_tile < matrices[0].n_tiles) return {0, n_tile};
    n_tile -= matrices[0].n_tiles;
    return n_tile < matrices[1].n_tiles ? NTilePlace{1, n_tile} : NTilePlace{2, n_tile - matrices[1].n_tiles};
  }

  // Its number when the matrices simply follow each other.
  [[nodiscard]] QC_HD int32_t stored_n_tile(int32_t n_tile) const {
    const NTilePlace place = locate(n_tile);
    return gated() ? place.matrix * matrices[0].n_tiles + place.n_tile : n_tile;
  }

  template <class L>
  [[nodiscard]] QC_HD const uint8_t* n_tile_data(int32_t expert, int32_t n_tile) const {
    const NTilePlace place = locate(n_tile);
    const PackedWeights& w = matrices[place.matrix].w;
    return w.data + expert * w.expert_bytes +
           place.n_tile * (int64_t{k_blocks} * L::k_block_bytes + L::int8_scale_bytes);
  }

  // The place of an n-tile's first weight. N-tiles past the last are taken as the last.
  [[nodiscard]] QC_HD Place corner(int32_t expert, int32_t n_tile) const {
    const NTilePlace place = locate(smaller(n_tile, n_tiles - 1));
    return {&matrices[place.matrix].w.info, expert, place.n_tile * n_tile_rows, 0};
  }

  // For each launch: into tiles of at most that many, none of which has two experts.
  Problem& cut_tokens(int32_t length) {
    tile_tokens = length;
    tiles_per_block = ceil_div(block_tokens, length);
    by_tiles_per_block = Divisor(tiles_per_block);
    token_tiles = ceil_div(tokens, block_tokens) * tiles_per_block;
    return *this;
  }

  [[nodiscard]] QC_HD int32_t expert_of(int32_t block) const {
    return block_expert[block + by_choices.quotient(block) * choices_gap];
  }

  [[nodiscard]] QC_HD TokenTile token_tile(int32_t index) const {
    const int32_t length = tile_tokens;
    if (block_expert == nullptr) return {index * length, smaller(length, tokens - index * length), 0};
    const int32_t block = by_tiles_per_block.quotient(index);
    const int32_t first = block * block_tokens + (index - block * tiles_per_block) * length;
    const int32_t expert = expert_of(block);
    if (expert < 0) return {first, 0, 0};
    const bool exists = expert < matrices[0].w.experts;
#ifdef __CUDA_ARCH__
    if (!exists && status != nullptr) atomicOr(status, QC_FAULT_INDEX);
#endif
    return {first, clamped(smaller((block + 1) * block_tokens, tokens) - first, 0, length),
            exists ? expert : -1};
  }

  // Where the first token's row starts in x, in elements.
  [[nodiscard]] QC_HD int64_t x_offset(TokenTile tile) const {
    return by_tokens_per_row.quotient(tile.first) * x.stride;
  }

  [[nodiscard]] QC_HD RedoFlags redo_flags() const { return {epilogue.token_scale, tokens, n_tiles}; }

  [[nodiscard]] QC_HD float biased(const Matrix& matrix, int32_t expert, int64_t row, float sum) const {
    const Rows& bias = matrix.bias;
    return bias.data == nullptr
               ? sum
               : sum + load_float(bias.data, epilogue.bias_dtype, expert * bias.stride + row);
  }

  // For kernels that finish one output at a time.
  QC_HD void finish(const Matrix& matrix, TokenTile tile, int64_t token, int64_t output,
                    OutputSums sums) const {
    const auto total = [&](const Matrix& of, int64_t row, float sum) {
      return tile.is_spoilt() ? NAN : biased(of, tile.expert(), row, sum);
    };
    const float own = total(matrix, output, sums.own);
    float value = gated() ? epilogue.glu(own, total(matrices[up_matrix], output + up_row, sums.up))
                          : epilogue.glu.activation(own);
    const Rows& residual = epilogue.residual;
    if (residual.data != nullptr)
      value += load_float(residual.data, epilogue.y_dtype, token * residual.stride + output);
    store_float(matrix.y.data, epilogue.y_dtype, token * matrix.y.stride + output, value);
  }
};

}  // namespace qc::kernels
