// One matmul, as plain values that the CPU kernel and every main loop share. All that varies without
// changing the inner loop is a run-time field here, which keeps a format's instantiations few.
#pragma once

#include <quixicore/sdk/activations.hpp>
#include <quixicore/sdk/detail/configs.hpp>
#include <quixicore/sdk/random.hpp>

namespace qc::sdk::detail {

// Rows of a tensor, whose last axis is contiguous.
struct Rows {
  void* data;
  int64_t stride;  // in elements
};

// A score and its index in one integer. The larger key has the larger score, or else the lower index.
// Key 0 stands for no candidate, which is what minus infinity and NaN become.
QC_HD uint64_t selection_key(float score, uint32_t index) {
  if (!(score > -INFINITY)) return 0;
  const uint32_t bits = float_bits(score + 0.0F);  // The two zeros tie.
  return uint64_t{(bits & 0x80000000U) != 0 ? ~bits : bits | 0x80000000U} << 32 | ~index;
}

QC_HD int32_t selected_index(uint64_t key) {
  return key == 0 ? -1 : static_cast<int32_t>(~static_cast<uint32_t>(key));
}

QC_HD float selected_score(uint64_t key) {
  const auto bits = static_cast<uint32_t>(key >> 32);
  return key == 0 ? -INFINITY : float_from_bits((bits & 0x80000000U) != 0 ? bits & 0x7FFFFFFFU : ~bits);
}

// Turns one token's logits into the scores that compete.
struct Scorer {
  float inverse_temperature;
  bool noisy;
  uint32_t seed;
  uint32_t counter;

  [[nodiscard]] QC_HD uint64_t key(float logit, uint32_t index) const {
    const float score = logit * inverse_temperature;
    return selection_key(noisy ? score + random_gumbel(seed, counter, index) : score, index);
  }
};

// The LM head's token selection. Each pointer, when set, gives a value for each token.
struct Selection {
  uint64_t* keys;  // [tokens, panels]: the best of each panel
  bool gumbel;
  float temperature;
  uint32_t seed;
  const float* temperatures;
  const uint32_t* seeds;
  const uint32_t* offsets;

  [[nodiscard]] QC_HD float temperature_of(int64_t token) const {
    return temperatures != nullptr ? temperatures[token] : temperature;
  }

  // Under a temperature that is negative or NaN, no score is finite.
  [[nodiscard]] QC_HD Scorer scorer(int64_t token) const {
    const float own = temperature_of(token);
    uint32_t counter = seeds != nullptr ? 0 : static_cast<uint32_t>(token);
    if (offsets != nullptr) counter = offsets[token];
    const float inverse = own == 0 ? 1 : 1 / own;
    return {own >= 0 ? inverse : NAN, gumbel && own > 0, seeds != nullptr ? seeds[token] : seed, counter};
  }
};

// Where the selected tokens go, as [tokens, count].
struct Selected {
  int32_t count;
  int32_t* index;
  float* score;  // may be null

  QC_HD void put(int64_t at, uint64_t key) const {
    index[at] = selected_index(key);
    if (score != nullptr) score[at] = selected_score(key);
  }
};

// Of a row of f32 activations that was scaled by a power of two and rounded to f16.
struct alignas(8) TokenScale {
  float factor;     // undoes the scaling
  float least_sum;  // A panel whose sums are all smaller is in doubt. NaN if the row is not finite.
};

// Weights that are too small or too large for f16 show in their sums. A main loop leaves such a panel's
// outputs alone, and notes it here for redo_panels. These bytes follow the tokens' scales, and start as 0.
struct Doubts {
  uint8_t* bytes;
  int32_t panels;

  QC_HD Doubts(TokenScale* scales, int32_t tokens, int32_t all_panels)
      : bytes(reinterpret_cast<uint8_t*>(scales + tokens)), panels(all_panels) {}

  static uint64_t workspace_bytes(uint64_t tokens, uint64_t panels) {
    return tokens * (sizeof(TokenScale) + panels) + 1;
  }

  [[nodiscard]] QC_HD uint8_t& any() const { return bytes[0]; }
  [[nodiscard]] QC_HD uint8_t& about(int64_t token, int panel) const {
    return bytes[1 + token * panels + panel];
  }
};

// What happens to a finished sum, after its bias.
struct Epilogue {
  enum class Mode : int32_t {
    store,   // y = glu.activation(sum) + residual
    gate,    // y = glu(sum of row n, sum of row n + rows / 2)
    select,  // see Selection; there is no y
  };

  Mode mode;
  qc_dtype dtype;  // of bias and residual
  qc_dtype y_dtype;
  TokenScale* token_scale;  // may be null
  Glu glu;
  Rows residual;  // may be null
  Selection selection;
};

struct Matrix {
  PackedWeights w;
  Rows bias;  // a row for each expert; may be null
  Rows y;
  int32_t panels;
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

struct PanelPlace {
  int32_t matrix;
  int32_t panel;  // within it
};

struct Problem {
  static constexpr int max_matrices = 3;

  Rows x;  // for the tensor-core pipelines: 16-bit, with every row aligned to 16 bytes
  int32_t tokens;
  int32_t cols;
  int32_t units;
  int32_t panels;               // of all matrices
  int32_t block_tokens;         // tokens that share an entry of block_expert; all of them without one
  const int32_t* block_expert;  // may be null
  uint32_t* status;             // may be null
  bool constant_weights;        // they may be read before the previous kernel has finished
  int32_t matrix_count;
  Epilogue epilogue;
  Matrix matrices[max_matrices];  // They share x.

  [[nodiscard]] QC_HD bool gated() const { return epilogue.mode == Epilogue::Mode::gate; }

  // Panels that must stay in one block of threads.
  [[nodiscard]] QC_HD int panel_granule() const { return gated() ? 2 : 1; }

  // Kernels count panels through all matrices, and with a gate's panel followed by its up panel.
  [[nodiscard]] QC_HD PanelPlace locate(int32_t panel) const {
    if (gated()) return {0, (panel >> 1) + (panel & 1) * (panels >> 1)};
    if (matrix_count == 1 || panel < matrices[0].panels) return {0, panel};
    panel -= matrices[0].panels;
    return panel < matrices[1].panels ? PanelPlace{1, panel} : PanelPlace{2, panel - matrices[1].panels};
  }

  [[nodiscard]] QC_HD const uint8_t* panel_data(int32_t expert, int32_t panel, int unit_bytes) const {
    const PanelPlace place = locate(panel);
    const PackedWeights& w = matrices[place.matrix].w;
    return w.data + expert * w.expert_bytes + int64_t{place.panel} * units * unit_bytes;
  }

  // The place of a panel's first weight. Panels past the last are taken as the last.
  [[nodiscard]] QC_HD Place corner(int32_t expert, int32_t panel) const {
    const PanelPlace place = locate(smaller(panel, panels - 1));
    return {&matrices[place.matrix].w.info, expert, place.panel * panel_rows, 0};
  }

  [[nodiscard]] QC_HD int32_t token_tiles(int32_t length) const {
    return block_expert == nullptr ? ceil_div(tokens, length)
                                   : ceil_div(tokens, block_tokens) * ceil_div(block_tokens, length);
  }

  [[nodiscard]] QC_HD TokenTile token_tile(int32_t length, int32_t index) const {
    if (block_expert == nullptr) return {index * length, smaller(length, tokens - index * length), 0};
    const int32_t block = index / ceil_div(block_tokens, length);
    const int32_t first = block * block_tokens + index % ceil_div(block_tokens, length) * length;
    const int32_t expert = block_expert[block];
    if (expert < 0) return {first, 0, 0};
    const bool exists = expert < matrices[0].w.experts;
#ifdef __CUDA_ARCH__
    if (!exists && status != nullptr) atomicOr(status, QC_FAULT_INDEX);
#endif
    return {first, clamped(smaller((block + 1) * block_tokens, tokens) - first, 0, length),
            exists ? expert : -1};
  }

  [[nodiscard]] QC_HD Doubts doubts() const { return {epilogue.token_scale, tokens, panels}; }

  [[nodiscard]] QC_HD float biased(const Matrix& matrix, int32_t expert, int64_t row, float sum) const {
    const Rows& bias = matrix.bias;
    return bias.data == nullptr ? sum
                                : sum + load_float(bias.data, epilogue.dtype, expert * bias.stride + row);
  }

  // For kernels that finish one output at a time. `sum(row)` is the product with that row of the matrix.
  template <class Sum>
  QC_HD void finish(const Matrix& matrix, TokenTile tile, int64_t token, int64_t output, Sum sum) const {
    const auto total = [&](int64_t row) {
      return tile.is_spoilt() ? NAN : biased(matrix, tile.expert(), row, sum(row));
    };
    float value = gated() ? epilogue.glu(total(output), total(output + matrix.w.info.rows / 2))
                          : epilogue.glu.activation(total(output));
    const Rows& residual = epilogue.residual;
    if (residual.data != nullptr)
      value += load_float(residual.data, epilogue.dtype, token * residual.stride + output);
    store_float(matrix.y.data, epilogue.y_dtype, token * matrix.y.stride + output, value);
  }
};

}  // namespace qc::sdk::detail
