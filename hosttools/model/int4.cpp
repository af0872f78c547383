#include "model/int4.hpp"

#include <cmath>
#include <numeric>

namespace qc::model {
namespace {

// A block starts with its scale, and then its zero point unless that is always 8.
struct Int4Format {
  const char* name;
  int64_t block_length;
  bool has_zero;
  bool wide;

  [[nodiscard]] int64_t block_bytes() const { return block_length / 2 + (has_zero ? 2 : 1) * (wide ? 4 : 2); }
};

// By size.
constexpr Int4Format kInt4Formats[] = {{"kU4B8", 128, false, false}, {"kU4", 128, true, false},
                                       {"q4_0", 32, false, false},   {"hqq", 64, true, false},
                                       {"u4_g32", 32, true, false},  {"u4_f32", 32, true, true}};

int64_t group_of(const Int4& weights, int64_t column) {
  return weights.group_index != nullptr ? integer_element(*weights.group_index, column)
                                        : column / weights.group_size;
}

std::vector<int32_t> columns_by_group(const Int4& weights) {
  std::vector<int32_t> columns(weights.cols);
  std::iota(columns.begin(), columns.end(), 0);
  std::ranges::stable_sort(columns, {}, [&](int32_t column) { return group_of(weights, column); });
  return columns;
}

// The longest that divides every group.
int64_t common_run(const Layer& layer, const Int4& weights) {
  std::vector<int64_t> sizes(weights.groups);
  for (int64_t column = 0; column < weights.cols; ++column) {
    const int64_t group = group_of(weights, column);
    if (group < 0 || group >= weights.groups) {
      layer.refuse("column " + std::to_string(column) + " is in group " + std::to_string(group) +
                   ", but there are " + std::to_string(weights.groups));
    }
    ++sizes[group];
  }
  int64_t run = 0;
  for (const int64_t size : sizes) {
    if (size % 32 != 0) {
      layer.refuse(std::string(weights.origin) + " with a group size of " + std::to_string(size) +
                   " is not supported; it must be a multiple of 32");
    }
    run = std::gcd(run, size);
  }
  return run;
}

const Int4Format& smallest_format(const Layer& layer, const Int4& weights) {
  const auto fits_f16 = [](float value) { return host::from_f16(host::to_f16(value)) == value; };
  const int64_t run = common_run(layer, weights);
  bool needs_zero = false;
  bool needs_width = false;
  for (int64_t row = 0; row < weights.rows; ++row) {
    for (int64_t group = 0; group < weights.groups; ++group) {
      const float scale = weights.scale(row, group);
      const float zero = weights.zero(row, group);
      if (!std::isfinite(scale) || !std::isfinite(zero)) {
        layer.refuse("the scale or zero point of row " + std::to_string(row) + ", group " +
                     std::to_string(group) + " is not finite");
      }
      needs_zero = needs_zero || zero != 8;
      needs_width = needs_width || !fits_f16(scale) || !fits_f16(zero);
    }
  }
  return *std::ranges::find_if(kInt4Formats, [&](const Int4Format& format) {
    return run % format.block_length == 0 && (format.has_zero || !needs_zero) &&
           (format.wide || !needs_width);
  });
}

uint8_t* put_number(uint8_t* to, float value, bool wide) {
  const uint16_t half = host::to_f16(value);
  const size_t bytes = wide ? sizeof value : sizeof half;
  std::memcpy(to, wide ? static_cast<const void*>(&value) : &half, bytes);
  return to + bytes;
}

Packed read_int4(const Registry& registry, const Int4& weights, const Int4Format& format) {
  std::vector<int32_t> columns = columns_by_group(weights);
  host::Bytes stored(weights.cols);
  const auto read_row = [&](int64_t row, uint8_t* codes, uint8_t* blocks) {
    weights.codes(row, stored.data());
    for (int64_t i = 0; i < weights.cols; ++i) codes[i] = stored[columns[i]];
    for (int64_t i = 0; i < weights.cols; i += format.block_length, blocks += format.block_bytes()) {
      const int64_t group = group_of(weights, columns[i]);
      uint8_t* next = put_number(blocks, weights.scale(row, group), format.wide);
      if (format.has_zero) put_number(next, weights.zero(row, group), format.wide);
    }
  };
  Packed packed{assemble(registry, format.name, {weights.rows, weights.cols}, read_row)};
  if (!std::ranges::is_sorted(columns)) packed.perm = std::move(columns);
  return packed;
}

}  // namespace

void require_whole_blocks(const Layer& layer, int64_t cols, int64_t block_length) {
  if (cols % block_length != 0)
    layer.refuse("K is " + std::to_string(cols) + ", but must be a multiple of " +
                 std::to_string(block_length));
}

Entry int4_entry(const Registry& registry, const Layer& layer, const Int4& weights) {
  require_whole_blocks(layer, weights.cols, 32);
  const Int4Format& format = smallest_format(layer, weights);
  return {.name = layer.prefix() + "weight",
          .shape = {weights.rows, weights.cols},
          .origin = weights.origin,
          .format = format.name,
          .permuted = !std::ranges::is_sorted(columns_by_group(weights)),
          .read = [registry, weights, &format] { return read_int4(registry, weights, format); }};
}

}  // namespace qc::model
