// The matmul operations on the CPU: decode a stretch of a row, then multiply it by a tile of tokens.
#include <quixicore/sdk/cpu.hpp>

#include <functional>

#include <kernels/format/operations.hpp>
#include <kernels/qgemm/arguments.hpp>

namespace qc::kernels {
namespace {

constexpr int tile_tokens = 32;
constexpr int stretch = 256;

// Sixteen running sums vectorise, and lose less than one would.
float dot(const float* a, const float* b, int count) {
  float lanes[16] = {};
  for (int i = 0; i < count; i += 16) {
    for (int lane = 0; lane < 16; ++lane) lanes[lane] += a[i + lane] * b[i + lane];
  }
  for (int width = 8; width > 0; width /= 2) {
    for (int lane = 0; lane < width; ++lane) lanes[lane] += lanes[lane + width];
  }
  return lanes[0];
}

// Rotates a token, and replaces its values by what their codes stand for.
void round_token_to_int8(float* x, int cols) {
  const int k_tiles = ceil_div(cols, k_tile_cols);
  Magnitude largest, of_k_tiles[most_int8_cols / k_tile_cols];
  for (int first = 0; first < cols; first += rotated_cols) {
    rotate_columns(x + first);
    largest.include(x + first, rotated_cols);
    of_k_tiles[first / k_tile_cols].include(x + first, rotated_cols);
  }
  TokenRange range(largest);
  uint32_t loads = 0;
  for (int i = 0; i < k_tiles; ++i) loads += range.load(of_k_tiles[i]);
  range.limit(loads, k_tiles);
  for (int i = 0; i < cols; ++i) {
    const int halvings = range.halvings(of_k_tiles[i / k_tile_cols]);
    x[i] = (with_code(x[i], range.inverse_scale(halvings)) - code_anchor) * range.scale(halvings);
  }
}

// The tokens as the product sees them.
struct Tokens {
  float* x;
  bool is_int8;
  OutlierValues* outlier_values;
  Outlier outliers[outlier_slots] = {};

  void take_outliers(int tokens, int cols) {
    parallel_for(outlier_slots, [&](int64_t task) {
      const auto slot = static_cast<int>(task);
      OutlierCandidates candidates;
      for (int i = 0; column_of_slot(slot, i) < cols; ++i) {
        float size = 0;
        for (int sample = 0; sample < sampled_tokens; ++sample)
          size += sampled_size(x[sampled_token(sample, tokens) * cols + column_of_slot(slot, i)]);
        candidates.include(column_of_slot(slot, i), size);
      }
      outliers[slot] = candidates.choice();
      for (int64_t token = 0; token < tokens && outliers[slot].is_taken != 0; ++token)
        outlier_values[token].of_slot[slot] = take_outlier(x[token * cols + outliers[slot].column]);
    });
  }
};

struct RowProducts {
  float of_token[tile_tokens] = {};

  RowProducts() = default;
  RowProducts(const PackedWeights& given, int64_t row, const Tokens& tokens, TokenTile tile) {
    const bool is_int8 = tokens.is_int8;
    const PackedWeights w = is_int8 ? without_outer_scale(given) : given;
    const float int8_scale = is_int8 ? format_code().int8_scale(w, tile.expert(), row) : 0;
    float weights[stretch];
    for (int64_t column = 0; column < w.info.cols; column += stretch) {
      const auto count = static_cast<int>(smaller<int64_t>(stretch, w.info.cols - column));
      if (is_int8) {
        for (int i = 0; i < count; i += format_code().geometry.block_length)
          format_code().int8_codes(w, tile.expert(), row, column + i, 1 / int8_scale, weights + i);
      } else {
        format_code().decode(w, tile.expert(), row, column, count, weights);
      }
      for (int i = 0; i < tile.count; ++i)
        of_token[i] += dot(weights, tokens.x + (tile.first + i) * w.info.cols + column, count);
    }
    if (!is_int8 || w.info.cols == 0) return;
    const float outer_scale = Place{&given.info, tile.expert(), row, 0}.outer_scale();
    for (float& sum : of_token) sum *= int8_scale;
    add_outliers(w, row, tokens, tile);
    for (float& sum : of_token) sum *= outer_scale;
  }

 private:
  void add_outliers(const PackedWeights& w, int64_t row, const Tokens& tokens, TokenTile tile) {
    const int length = format_code().geometry.block_length;
    for (int slot = 0; slot < outlier_slots; ++slot) {
      if (tokens.outliers[slot].is_taken == 0) continue;
      const int column = tokens.outliers[slot].column;
      float block[stretch];
      format_code().decode(w, 0, row, column - column % length, length, block);
      const float weight = bf16_to_float(float_to_bf16(block[column % length]));
      for (int i = 0; i < tile.count; ++i)
        of_token[i] += weight * bf16_to_float(tokens.outlier_values[tile.first + i].of_slot[slot]);
    }
  }
};

class CpuGemm : public GemmKernel {
 public:
  explicit CpuGemm(const Planning& planning) : GemmKernel(planning) {
    const auto tokens = static_cast<uint64_t>(request().tokens);
    x_offset_ = reserve(tokens * request().cols * sizeof(float));
    if (request().is_int8) outliers_offset_ = reserve(tokens * sizeof(OutlierValues));
    if (top_k() > 0) keys_offset_ = reserve(tokens * request().rows * sizeof(uint64_t));
    variant = "plain";
    reason = "the CPU has one kernel, in f32 arithmetic";
  }

 private:
  void multiply(const Call& call, Problem& problem, const Extras& extras) const override {
    const int32_t* perm = extras.perm;
    auto* x = workspace<float>(call, x_offset_);
    const std::string perm_fault = perm != nullptr ? fault_in(perm, workspace<uint8_t>(call, x_offset_)) : "";
    parallel_for(problem.tokens, [&](int64_t token) {
      for (int64_t i = 0; i < problem.cols; ++i) {
        const int64_t from =
            problem.x_offset({static_cast<int32_t>(token), 1, 0}) + (perm != nullptr ? perm[i] : i);
        const float value = perm_fault.empty() ? load_float(problem.x.data, problem.x_dtype, from) : NAN;
        x[token * problem.cols + i] = rounds_to_bf16() ? bf16_to_float(float_to_bf16(value)) : value;
      }
    });
    Tokens tokens{x, request().is_int8, workspace<OutlierValues>(call, outliers_offset_)};
    if (has_outliers(problem)) tokens.take_outliers(problem.tokens, problem.cols);
    if (tokens.is_int8)
      parallel_for(problem.tokens,
                   [&](int64_t token) { round_token_to_int8(x + token * problem.cols, problem.cols); });
    problem.cut_tokens(tile_tokens);
    for (int index = 0; index < problem.result_count(); ++index) {
      const Matrix& matrix = problem.matrices[index];
      const int64_t outputs = problem.outputs(matrix);
      parallel_for(problem.token_tiles * outputs, [&](int64_t task) {
        const TokenTile tile = problem.token_tile(static_cast<int32_t>(task / outputs));
        if (tile.count > 0) finish_output(call, problem, matrix, tokens, tile, task % outputs);
      });
    }
    if (const WeightedSum& sum = extras.sum; sum.choices > 0) {
      parallel_for(problem.tokens / sum.choices, [&](int64_t token) {
        for (int64_t row = 0; row < request().rows; ++row)
          sum.finish(problem, static_cast<int32_t>(token), row);
      });
    }
    if (top_k() > 0) select(call, problem.tokens);
    // Afterwards, so that the outputs are those of a GPU.
    if (!perm_fault.empty()) fail_on_data(call, QC_FAULT_INDEX, perm_fault);
    check_experts(call, problem);
    check_temperatures(call, problem);
  }

  void finish_output(const Call& call, const Problem& problem, const Matrix& matrix, const Tokens& tokens,
                     TokenTile tile, int64_t output) const {
    const int64_t rows = matrix.w.info.rows;
    const RowProducts acc(matrix.w, output, tokens, tile);
    const RowProducts up = problem.gated() ? RowProducts(problem.matrices[problem.up_matrix].w,
                                                         output + problem.up_row, tokens, tile)
                                           : RowProducts();
    for (int i = 0; i < tile.count; ++i) {
      const int64_t token = tile.first + i;
      if (top_k() > 0) {
        const float logit = problem.biased(matrix, 0, output, acc.of_token[i]);
        workspace<uint64_t>(call, keys_offset_)[token * rows + output] =
            problem.epilogue.selection.scorer(token).key(logit, static_cast<uint32_t>(output));
      } else {
        problem.finish(matrix, tile, token, output, {acc.of_token[i], up.of_token[i]});
      }
    }
  }

  void select(const Call& call, int64_t tokens) const {
    const Selected out = selected(call);
    parallel_for(tokens, [&](int64_t token) {
      uint64_t* keys = workspace<uint64_t>(call, keys_offset_) + token * request().rows;
      std::partial_sort(keys, keys + out.count, keys + request().rows, std::greater<>());
      for (int i = 0; i < out.count; ++i) out.put(token * out.count + i, keys[i]);
    });
  }

  // Empty for a permutation.
  [[nodiscard]] std::string fault_in(const int32_t* perm, uint8_t* seen) const {
    const int32_t cols = request().cols;
    std::fill_n(seen, cols, 0);
    for (int32_t i = 0; i < cols; ++i) {
      const bool outside = perm[i] < 0 || perm[i] >= cols;
      if (!outside && seen[perm[i]]++ == 0) continue;
      return "perm[" + std::to_string(i) + "] is " + std::to_string(perm[i]) +
             (outside ? ", outside 0 to " + std::to_string(cols - 1) : ", as an earlier entry is") +
             "; perm must be a permutation of the columns";
    }
    return "";
  }

  static void check_temperatures(const Call& call, const Problem& problem) {
    for (int32_t token = 0; token < problem.tokens; ++token) {
      const float temperature = problem.epilogue.selection.temperature_of(token);
      if (temperature >= 0) continue;
      fail_on_data(call, QC_FAULT_VALUE,
                   "temperature[" + std::to_string(token) + "] is " + std::to_string(temperature) +
                       ", but must not be negative or NaN");
    }
  }

  void check_experts(const Call& call, const Problem& problem) const {
    const int64_t experts = problem.matrices[0].w.experts;
    for (int32_t block = 0;
         problem.block_expert != nullptr && block < ceil_div(problem.tokens, problem.block_tokens); ++block) {
      if (problem.expert_of(block) < experts) continue;
      fail_on_data(call, QC_FAULT_INDEX,
                   (is_by_choices() ? "choice " + std::to_string(block) + " of ids is "
                                    : "block_expert[" + std::to_string(block) + "] is ") +
                       std::to_string(problem.expert_of(block)) + ", but the weights have " +
                       std::to_string(experts) + " experts");
    }
  }

  uint64_t x_offset_ = 0;
  uint64_t outliers_offset_ = 0;
  uint64_t keys_offset_ = 0;
};

}  // namespace

void add_cpu_gemm(Plugin& plugin, const char* operation) {
  add_for_format<CpuGemm>(plugin, operation, QC_CPU);
}

}  // namespace qc::kernels
