// Integers with a scale, and a zero point or an offset, for each group, whoever packed them.
#pragma once

#include "model/layer.hpp"

namespace qc::model {

// w[row, column] = (code - shift) * scale, of the column's group. Rows count on through the experts.
struct Integers {
  const char* origin;
  int64_t bits;  // 8 at most
  Shape shape;
  int64_t groups = 0;
  int64_t group_size = 0;                           // unless `group_index` says otherwise
  const checkpoint::Tensor* group_index = nullptr;  // may be null
  std::function<float(int64_t row, int64_t group)> scale{};
  std::function<float(int64_t row, int64_t group)> shift{};
  std::function<void(int64_t row, uint8_t* codes)> codes;
  bool affine = false;  // Then w = code * scale + shift.

  [[nodiscard]] int64_t cols() const { return shape.back(); }
};

// The zero point of symmetric weights.
constexpr int middle_code(int64_t bits) { return 1 << (bits - 1); }

// Picks the smallest format that holds every value exactly. Columns are sorted by their group.
Entry integer_entry(const Registry& registry, const Layer& layer, const Integers& weights);

// The code that starts at that bit of a little-endian stream of words. word(i) gives word i.
template <class Word>
uint8_t code_at(int64_t bit, int64_t bits, const Word& word) {
  uint64_t window = word(bit / 32);
  if (bit % 32 + bits > 32) window |= uint64_t{word(bit / 32 + 1)} << 32;
  return window >> bit % 32 & ((1U << bits) - 1);
}

// The first codes of such a stream. Each word is read once, which `code_at` in a loop would not do. Unless
// codes cross from one word into the next, a word's last bits may be spare.
template <class Word>
void unpack_codes(int64_t count, int64_t bits, Word word, uint8_t* codes, bool crosses = true) {
  const uint64_t mask = (1U << bits) - 1;
  uint64_t window = 0;
  int64_t held = 0;
  for (int64_t next = 0, i = 0; i < count; ++next) {
    if (!crosses) window = held = 0;
    window |= uint64_t{word(next)} << held;
    for (held += 32; held >= bits && i < count; held -= bits, window >>= bits) codes[i++] = window & mask;
  }
}

// The words of one row or column of a tensor, for those two.
inline auto words_of(const checkpoint::Tensor& tensor, int64_t first, int64_t stride = 1) {
  return [&tensor, first, stride](int64_t word) { return element<uint32_t>(tensor, first + word * stride); };
}

}  // namespace qc::model
