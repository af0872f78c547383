// What the importers share: checked access to one layer's tensors, and building weights row by row.
#pragma once

#include <cstring>
#include <set>

#include "checkpoint/checkpoint.hpp"
#include "model/data.hpp"
#include "model/entry.hpp"

namespace qc::model {

inline constexpr int64_t kAnyExtent = -1;

using TypeNames = std::initializer_list<std::string_view>;
using TensorSet = std::set<const checkpoint::Tensor*>;

// The tensors whose names are a prefix and one more word. Those that it hands out join `used`.
class Layer {
 public:
  Layer(const checkpoint::Checkpoint& file, const checkpoint::Tensor& main, std::string_view suffix,
        TensorSet& used);

  [[nodiscard]] const std::string& prefix() const { return prefix_; }
  [[nodiscard]] bool has(std::string_view suffix) const { return find(suffix) != nullptr; }
  // With no types, any will do.
  [[nodiscard]] const checkpoint::Tensor& take(std::string_view suffix, TypeNames types) const;
  [[nodiscard]] const checkpoint::Tensor& take(std::string_view suffix, TypeNames types,
                                               const Shape& shape) const;
  // Settings that the weights make redundant.
  void drop(TypeNames suffixes) const;

  [[noreturn]] void refuse(const std::string& cause) const;

 private:
  [[nodiscard]] const checkpoint::Tensor* find(std::string_view suffix) const;

  const checkpoint::Checkpoint& file_;
  std::string path_;
  std::string prefix_;
  TensorSet& used_;
};

// Whether a setting can be a size, small enough that the product of two cannot overflow.
inline bool is_extent(const Json& value) {
  return value.is_number_integer() && value > 0 && value <= INT32_MAX;
}

// Refuses a K that no format can hold.
void require_whole_blocks(const Layer& layer, int64_t cols, int64_t block_length);

// Files promise no alignment.
template <class T>
T element(const checkpoint::Tensor& tensor, int64_t index) {
  T value;
  std::memcpy(&value, tensor.data.data() + index * sizeof(T), sizeof(T));
  return value;
}

int64_t element_count(const checkpoint::Tensor& tensor);
// Of F16, BF16, F32 or F8_E8M0.
float float_element(const checkpoint::Tensor& tensor, int64_t index);
// Of U8, I32 or I64.
int64_t integer_element(const checkpoint::Tensor& tensor, int64_t index);

constexpr int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }

// Gives one code for each of a row's weights, and writes the scales into its blocks. Rows count on
// through the experts.
using RowReader = std::function<void(int64_t row, uint8_t* codes, uint8_t* blocks)>;

RowMaker assemble(const Registry& registry, const std::string& format, int64_t cols,
                  const RowReader& read_row);

// For codes that lie in order, the even one of each pair in the low nibble.
void unpack_nibbles(const checkpoint::Tensor& tensor, int64_t first_byte, int64_t count, uint8_t* codes);

}  // namespace qc::model
