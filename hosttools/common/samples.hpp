// Large seeded operands that cost little to make and to check: a few rows, made on the host and repeated
// down the matrix on the device.
#pragma once

#include "common/reference.hpp"
#include "common/weights.hpp"

#include <functional>

namespace qc::host {

// The rows that repeat: row r of the matrix is row r % rows() of these.
struct Pattern {
  std::vector<float> values;
  int64_t cols = 0;

  [[nodiscard]] int64_t rows() const { return std::ssize(values) / cols; }
  [[nodiscard]] std::span<const float> row(int64_t index) const {
    return std::span(values).subspan(static_cast<size_t>(index % rows() * cols), static_cast<size_t>(cols));
  }
};

struct DenseSample {
  OwnedTensor tensor;
  Pattern pattern;
};

struct PackedSample {
  OwnedWeights canonical;
  OwnedWeights packed_pattern;  // on the CPU
  Pattern pattern;              // what the CPU kernel decodes that to
};

// A prime number of rows never falls into step with a kernel's tiles. Activations repeat after this many.
inline constexpr int64_t prime_rows = 61;

// A multiple of the rows that any block or tile of scales spans, so that planes repeat with the bytes.
inline constexpr int64_t weight_pattern_rows = 384;

// A small normal matrix, quantized on the CPU, to give to tile_weights: some encoders are very slow.
// A format with no encoder gets random blocks.
OwnedWeights seed_weights(const Registry& registry, const std::string& format, uint64_t seed, float sigma);

DenseSample sample_activations(const Registry& registry, int64_t tokens, int64_t cols, qc_dtype dtype,
                               Device device);
DenseSample sample_dense_weights(const Registry& registry, WeightShape shape, qc_dtype dtype, Device device);
PackedSample sample_packed_weights(const Registry& registry, const std::string& format, WeightShape shape,
                                   Device device);

// The first and last of that many rows, and two between.
std::vector<int64_t> sampled_rows(int64_t rows);

// Over every column of the sampled rows of y. `expected(row, column)` is the exact value.
RowError sampled_error(const OwnedTensor& y, const std::function<double(int64_t, int64_t)>& expected);

// The same, against the product in fp64.
RowError product_error(const OwnedTensor& y, const Pattern& x, const Pattern& w,
                       const std::function<double(double)>& activation = {});

// Whether the memory begins and ends as the pattern does when it is repeated to that length.
bool repeats(const Buffer& memory, std::span<const uint8_t> pattern);

}  // namespace qc::host
