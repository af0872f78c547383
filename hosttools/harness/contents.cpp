#include "harness/contents.hpp"

#include "common/samples.hpp"
#include "harness/operands.hpp"

#include <cmath>

namespace qc::harness {
namespace {

// Leaves no exponent large, whether the bytes are read as fp8, f16, bf16 or f32.
constexpr uint8_t finite_bits = 0xA7;

// Little-endian, so the low bytes of each are the narrower integer.
host::Bytes narrow(const std::vector<int64_t>& values, qc_dtype dtype) {
  const size_t width = qc_dtype_bytes(dtype);
  host::Bytes bytes(values.size() * width);
  for (size_t i = 0; i < values.size(); ++i) std::memcpy(&bytes[i * width], &values[i], width);
  return bytes;
}

// Padded with -1 when there are too few below the limit.
std::vector<int64_t> distinct_run(Fill fill, int64_t length, int64_t limit, host::Random& random) {
  const std::vector<int32_t> order = host::random_permutation(limit, random.next());
  std::vector<int64_t> run(order.begin(), order.begin() + std::min(length, limit));
  if (fill == Fill::ascending) std::sort(run.begin(), run.end());
  if (fill == Fill::descending) std::sort(run.rbegin(), run.rend());
  run.resize(static_cast<size_t>(length), -1);
  return run;
}

bool is_link(Fill fill) { return fill == Fill::earlier || fill == Fill::later; }

// Each names another place in the run, on that side of its own, or is -1.
std::vector<int64_t> link_run(Fill fill, int64_t length, host::Random& random) {
  std::vector<int64_t> run;
  for (int64_t at = 0; at < length; ++at) {
    const int64_t distance = 1 + random.below(3);
    const int64_t other = fill == Fill::earlier ? at - distance : at + distance;
    run.push_back(other >= 0 && other < length ? other : -1);
  }
  return run;
}

std::vector<int64_t> index_run(Fill fill, int64_t length, int64_t limit, host::Random& random) {
  if (is_link(fill)) return link_run(fill, length, random);
  if (fill != Fill::index && fill != Fill::offsets) return distinct_run(fill, length, limit, random);
  std::vector<int64_t> run(static_cast<size_t>(length));
  for (int64_t& value : run)
    value = random.below(std::max<int64_t>(fill == Fill::index ? limit : limit + 1, 1));
  if (fill == Fill::offsets) {
    std::sort(run.begin(), run.end());
    run.back() = limit;
    run.front() = 0;
  }
  return run;
}

host::Bytes indices(const Parameter& parameter, const Tensor& shape, const Numbers& names, uint64_t seed) {
  const bool by_rows = shape.rank > 0 && parameter.fill != Fill::distinct;
  const int64_t length = by_rows ? shape.shape[shape.rank - 1] : shape.elements();
  const int64_t limit = parameter.limit.empty() ? length : evaluate(parameter.limit, names);
  host::Random random(seed);
  std::vector<int64_t> values;
  while (std::ssize(values) < shape.elements()) {
    const std::vector<int64_t> run = index_run(parameter.fill, length, limit, random);
    values.insert(values.end(), run.begin(), run.end());
  }
  return narrow(values, shape.dtype);
}

}  // namespace

host::Bytes element_bytes(double value, qc_dtype dtype) {
  if (!is_float(dtype)) return narrow({static_cast<int64_t>(value)}, dtype);
  return host::encode(std::vector{static_cast<float>(value)}, dtype);
}

int64_t integer_at(const host::Bytes& bytes, qc_dtype dtype, size_t element) {
  const size_t width = qc_dtype_bytes(dtype);
  uint64_t bits = 0;
  std::memcpy(&bits, &bytes[element * width], width);
  const size_t unused = 64 - 8 * width;
  return static_cast<int64_t>(bits << unused) >> unused;
}

host::Bytes tensor_contents(const Parameter& parameter, const Tensor& shape, const Numbers& names,
                            float positive_size, uint64_t seed) {
  const Fill fill = parameter.fill;
  if (fill == Fill::permutation || is_link(fill) || !parameter.limit.empty())
    return indices(parameter, shape, names, seed);
  if (fill == Fill::bytes || !is_float(shape.dtype)) {
    host::Bytes bytes = host::random_bytes(dense_bytes(shape), seed);
    for (uint8_t& byte : bytes) byte &= fill == Fill::finite ? finite_bits : 0xFF;
    return bytes;
  }
  std::vector<float> values = host::normal_values(shape.elements(), seed);
  if (fill == Fill::decay) {
    for (float& value : values) value = std::exp(-std::fabs(value) / 16);
  }
  if (fill == Fill::small) positive_size = 0x1p-8F;
  if (fill == Fill::positive || fill == Fill::small) {
    for (float& value : values) value = (std::fabs(value) + 0.125F) * positive_size;
  }
  return host::encode(values, shape.dtype);
}

}  // namespace qc::harness
