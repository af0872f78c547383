#include "model/integers.hpp"

#include <cmath>
#include <numeric>

namespace qc::model {
namespace {

// A centred format stores none: its zero point is the middle code.
enum class Shift : uint8_t { centred, zero_point, offset };

// A block starts with its scale, and then its shift.
struct IntegerFormat {
  const char* name;
  int64_t bits;
  int64_t block_length;
  Shift shift;
  bool wide = false;

  [[nodiscard]] int64_t block_bytes() const {
    return block_length * bits / 8 + (shift == Shift::centred ? 1 : 2) * (wide ? 4 : 2);
  }
};

// By size. The last two hold anything.
constexpr IntegerFormat kIntegerFormats[] = {{"u2_g32", 2, 32, Shift::zero_point},
                                             {"u3_g128", 3, 128, Shift::zero_point},
                                             {"affine3", 3, 64, Shift::offset},
                                             {"kU4B8", 4, 128, Shift::centred},
                                             {"kU4", 4, 128, Shift::zero_point},
                                             {"q4_0", 4, 32, Shift::centred},
                                             {"hqq", 4, 64, Shift::zero_point},
                                             {"u4_g32", 4, 32, Shift::zero_point},
                                             {"q4_1", 4, 32, Shift::offset},
                                             {"u4_f32", 4, 32, Shift::zero_point, true},
                                             {"q5_1", 5, 32, Shift::offset},
                                             {"affine6", 6, 64, Shift::offset},
                                             {"q8_0", 8, 32, Shift::centred},
                                             {"u8_f32", 8, 32, Shift::zero_point, true},
                                             {"affine8_f32", 8, 32, Shift::offset, true}};

int64_t group_of(const Integers& weights, int64_t column) {
  return weights.group_index != nullptr ? integer_element(*weights.group_index, column)
                                        : column / weights.group_size;
}

// Empty when that is their own order.
std::vector<int32_t> columns_by_group(const Integers& weights) {
  std::vector<int32_t> columns(weights.cols());
  std::iota(columns.begin(), columns.end(), 0);
  std::ranges::stable_sort(columns, {}, [&](int32_t column) { return group_of(weights, column); });
  return std::ranges::is_sorted(columns) ? std::vector<int32_t>() : columns;
}

// The longest that divides every group.
int64_t common_run(const Layer& layer, const Integers& weights) {
  std::vector<int64_t> sizes(weights.groups);
  for (int64_t column = 0; column < weights.cols(); ++column) {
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

const IntegerFormat& smallest_format(const Layer& layer, const Integers& weights, host::WeightShape shape) {
  const auto fits_f16 = [](float value) { return host::from_f16(host::to_f16(value)) == value; };
  const int64_t run = common_run(layer, weights);
  bool centred = true;
  bool needs_width = false;
  for (int64_t row = 0; row < shape.experts * shape.rows; ++row) {
    for (int64_t group = 0; group < weights.groups; ++group) {
      const float scale = weights.scale(row, group);
      const float shift = weights.shift(row, group);
      if (!std::isfinite(scale) || !std::isfinite(shift)) {
        layer.refuse(cat("the scale or ", weights.affine ? "offset" : "zero point", " of row ", row,
                         ", group ", group, " is not finite"));
      }
      centred = centred && shift == static_cast<float>(middle_code(weights.bits));
      needs_width = needs_width || !fits_f16(scale) || !fits_f16(shift);
    }
  }
  return *std::ranges::find_if(kIntegerFormats, [&](const IntegerFormat& format) {
    return format.bits >= weights.bits && run % format.block_length == 0 &&
           (format.shift == Shift::offset) == weights.affine && (format.shift != Shift::centred || centred) &&
           (format.wide || !needs_width);
  });
}

uint8_t* put_number(uint8_t* to, float value, bool wide) {
  const uint16_t half = host::to_f16(value);
  const size_t bytes = wide ? sizeof value : sizeof half;
  std::memcpy(to, wide ? static_cast<const void*>(&value) : &half, bytes);
  return to + bytes;
}

RowReader row_reader(const Integers& weights, const IntegerFormat& format, const std::vector<int32_t>& perm) {
  return [weights, &format, perm](int64_t row, uint8_t* codes, uint8_t* blocks) {
    const int64_t cols = weights.cols();
    const bool centred = format.shift == Shift::centred;
    const int raise = centred ? middle_code(format.bits) - middle_code(weights.bits) : 0;
    weights.codes(row, codes);
    if (!perm.empty()) {
      const host::Bytes stored(codes, codes + cols);
      std::ranges::transform(perm, codes, [from = stored.data()](int32_t column) { return from[column]; });
    }
    for (int64_t i = 0; raise != 0 && i < cols; ++i) codes[i] += raise;
    for (int64_t i = 0; i < cols; i += format.block_length, blocks += format.block_bytes()) {
      const int64_t group = group_of(weights, perm.empty() ? i : perm[i]);
      uint8_t* next = put_number(blocks, weights.scale(row, group), format.wide);
      if (!centred) put_number(next, weights.shift(row, group), format.wide);
    }
  };
}

}  // namespace

Entry integer_entry(const Registry& registry, const Layer& layer, const Integers& weights) {
  require_whole_blocks(layer, weights.cols(), 32);
  Entry entry{.name = layer.prefix() + "weight", .shape = weights.shape, .origin = weights.origin};
  const IntegerFormat& format = smallest_format(layer, weights, entry.weight_shape());
  entry.format = format.name;
  entry.permuted = !columns_by_group(weights).empty();
  // The order is found again when it is needed, since a model may have thousands of layers.
  entry.read_perm = [weights] { return columns_by_group(weights); };
  entry.make_rows = [registry, weights, &format](int64_t first, int64_t count, uint8_t* to) {
    const RowReader read_row = row_reader(weights, format, columns_by_group(weights));
    assemble(registry, format.name, weights.cols(), read_row)(first, count, to);
  };
  return entry;
}

}  // namespace qc::model
