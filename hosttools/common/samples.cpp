#include "common/samples.hpp"

#include "common/stream.hpp"

#include <cmath>
#include <map>
#include <numeric>
#include <set>

namespace qc::host {
namespace {

constexpr float weight_sigma = 0.02F;
constexpr uint64_t weight_seed = 1;
constexpr uint64_t activation_seed = 2;

DenseSample sample_dense(const Registry& registry, WeightShape shape, int64_t pattern_rows, qc_dtype dtype,
                         Device device, uint64_t seed, float sigma) {
  const int64_t count = std::min(shape.rows, pattern_rows) * shape.cols;
  const Bytes bytes = encode(normal_values(count, seed, sigma), dtype);
  const OwnedTensor tensor(registry, dtype, {shape.rows, shape.cols}, device);
  tensor.buffer().write(bytes.data(), bytes.size());
  const auto stream = Stream::default_of(registry, device);
  stream.repeat(tensor.buffer().data(), bytes.size(), tensor.buffer().bytes());
  stream.synchronize();
  return {tensor, {decode(bytes, dtype), shape.cols}};
}

// For a format with no encoder: draws random blocks until each decodes to weights of about that size.
OwnedWeights sift_random_blocks(const Registry& registry, const FormatInfo& format, WeightShape shape,
                                uint64_t seed, float sigma) {
  OwnedWeights weights(registry, format.name, shape, cpu);
  for (const Plane& plane : weights.planes())
    plane.tensor.write(std::vector<float>(plane.tensor.view().elements(), sigma));
  const int64_t across = shape.cols / format.block_length;
  Bytes kept;
  Random seeds(seed);
  for (int round = 0; round < 64 && kept.size() < weights.buffer().bytes(); ++round) {
    const Bytes bytes = random_bytes(weights.buffer().bytes(), seeds.next());
    write_bytes(weights.buffer(), bytes);
    const std::vector<float> values = dequantize(registry, weights.view()).read();
    std::vector<double> powers(bytes.size() / format.block_bytes);
    for (int64_t i = 0; i < std::ssize(values); ++i)
      powers[i / shape.cols / format.block_rows * across + i % shape.cols / format.block_length] +=
          double{values[i]} * values[i];
    for (int64_t block = 0; block < std::ssize(powers); ++block) {
      const double size =
          std::sqrt(powers[block] / static_cast<double>(format.block_rows * format.block_length)) / sigma;
      if (size > 0.1 && size < 200)
        kept.insert(kept.end(), &bytes[block * format.block_bytes],
                    &bytes[block * format.block_bytes] + format.block_bytes);
    }
  }
  if (kept.empty())
    throw Error(QC_NOT_IMPLEMENTED,
                format.name + " has no encoder, and no random block of it decodes to ordinary weights");
  Bytes all(weights.buffer().bytes());
  for (size_t i = 0; i < all.size(); ++i) all[i] = kept[i % kept.size()];
  write_bytes(weights.buffer(), all);
  return weights;
}

}  // namespace

DenseSample sample_activations(const Registry& registry, int64_t tokens, int64_t cols, qc_dtype dtype,
                               Device device) {
  return sample_dense(registry, {tokens, cols}, prime_rows, dtype, device, activation_seed, 1);
}

DenseSample sample_dense_weights(const Registry& registry, WeightShape shape, qc_dtype dtype, Device device) {
  return sample_dense(registry, shape, weight_pattern_rows, dtype, device, weight_seed, weight_sigma);
}

OwnedWeights seed_weights(const Registry& registry, const std::string& format, uint64_t seed, float sigma) {
  const FormatInfo info = format_info(registry, format);
  const WeightShape shape{prime_rows * info.block_rows, std::lcm(info.block_length, 1024)};
  if (!info.has("quantize")) return sift_random_blocks(registry, info, shape, seed, sigma);
  return quantize(registry, format, normal_values(shape.rows * shape.cols, seed, sigma), shape);
}

PackedSample sample_packed_weights(const Registry& registry, const std::string& format, WeightShape shape,
                                   Device device) {
  const OwnedWeights seed = seed_weights(registry, format, weight_seed, weight_sigma);
  const OwnedWeights pattern =
      tile_weights(registry, seed, {std::min(shape.rows, weight_pattern_rows), shape.cols}, cpu);
  const OwnedTensor decoded = dequantize(registry, pattern.view());
  const auto* values = static_cast<const float*>(decoded.view().data);
  return {tile_weights(registry, pattern, shape, device),
          pattern,
          {{values, values + decoded.view().elements()}, shape.cols}};
}

std::vector<int64_t> sampled_rows(int64_t rows) {
  const std::set<int64_t> distinct{0, rows / 3, 2 * rows / 3, rows - 1};
  return {distinct.begin(), distinct.end()};
}

RowError sampled_error(const OwnedTensor& y, const std::function<double(int64_t, int64_t)>& expected) {
  const int64_t cols = y.view().shape[1];
  const std::vector<int64_t> sampled = sampled_rows(y.view().shape[0]);
  const uint64_t row_bytes = static_cast<uint64_t>(cols) * qc_dtype_bytes(y.view().dtype);
  Bytes actual(sampled.size() * row_bytes);
  std::vector<double> exact;
  for (size_t i = 0; i < sampled.size(); ++i) {
    y.buffer().read(&actual[i * row_bytes], row_bytes, static_cast<uint64_t>(sampled[i]) * row_bytes);
    for (int64_t n = 0; n < cols; ++n) exact.push_back(expected(sampled[i], n));
  }
  RowError error = row_error(decode(actual, y.view().dtype), exact, cols);
  error.row = sampled[error.row];
  return error;
}

RowError product_error(const OwnedTensor& y, const Pattern& x, const Pattern& w,
                       const std::function<double(double)>& activation) {
  std::map<int64_t, std::vector<double>> products;
  for (const int64_t row : sampled_rows(y.view().shape[0]))
    products[row] = reference_product(x.row(row), w.values, w.cols);
  return sampled_error(y, [&](int64_t row, int64_t column) {
    const double sum = products.at(row)[column % w.rows()];
    return activation ? activation(sum) : sum;
  });
}

bool repeats(const Buffer& memory, std::span<const uint8_t> pattern) {
  Bytes window(std::min<uint64_t>(pattern.size(), memory.bytes()));
  for (const uint64_t offset : {uint64_t{0}, memory.bytes() - window.size()}) {
    memory.read(window.data(), window.size(), offset);
    // A window that starts within the pattern wraps round to its start.
    const auto phase = static_cast<ptrdiff_t>(offset % pattern.size());
    std::rotate(window.begin(), window.end() - phase, window.end());
    if (!std::equal(window.begin(), window.end(), pattern.begin())) return false;
  }
  return true;
}

}  // namespace qc::host
