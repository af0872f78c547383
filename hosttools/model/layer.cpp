#include "model/layer.hpp"

#include <cmath>

namespace qc::model {

Layer::Layer(const checkpoint::Checkpoint& file, const checkpoint::Tensor& main, std::string_view suffix,
             TensorSet& used)
    : file_(file),
      path_(file.files()[main.file].path()),
      prefix_(main.name.substr(0, main.name.size() - suffix.size())),
      used_(used) {}

const checkpoint::Tensor* Layer::find(std::string_view suffix) const {
  return file_.find_tensor(prefix_ + std::string(suffix));
}

const checkpoint::Tensor& Layer::take(std::string_view suffix, TypeNames types) const {
  const checkpoint::Tensor* tensor = find(suffix);
  if (tensor == nullptr) refuse(quote(suffix) + " is missing");
  if (types.size() != 0 && std::ranges::find(types, tensor->type->name) == types.end()) {
    const std::string wanted = join(Names(types.begin(), types.end()), " or ");
    refuse(quote(suffix) + " is " + std::string(tensor->type->name) + ", but must be " + wanted);
  }
  if (tensor->data.empty()) refuse(quote(suffix) + " is empty");
  used_.insert(tensor);
  return *tensor;
}

const checkpoint::Tensor& Layer::take(std::string_view suffix, TypeNames types, const Shape& shape) const {
  const checkpoint::Tensor& tensor = take(suffix, types);
  const auto matches = [](int64_t wanted, int64_t extent) {
    return wanted == kAnyExtent || wanted == extent;
  };
  if (std::ranges::equal(shape, tensor.shape, matches)) return tensor;
  Names wanted;
  for (const int64_t extent : shape) wanted.push_back(extent == kAnyExtent ? "any" : std::to_string(extent));
  refuse(quote(suffix) + " is " + shape_text(tensor.shape) + ", but must be [" + join(wanted) + "]");
}

void Layer::drop(TypeNames suffixes) const {
  for (const std::string_view suffix : suffixes) used_.insert(find(suffix));
}

void Layer::refuse(const std::string& cause) const {
  const size_t length = prefix_.size() - (prefix_.ends_with('.') || prefix_.ends_with('_') ? 1 : 0);
  throw checkpoint::Error(path_, "layer " + quote(prefix_.substr(0, length)) + ": " + cause);
}

void require_whole_blocks(const Layer& layer, int64_t cols, int64_t block_length) {
  if (cols % block_length != 0)
    layer.refuse(cat("K is ", cols, ", but must be a multiple of ", block_length));
}

int64_t element_count(const checkpoint::Tensor& tensor) {
  return std::ssize(tensor.data) / tensor.type->block_bytes;
}

float float_element(const checkpoint::Tensor& tensor, int64_t index) {
  if (tensor.type->block_bytes == 4) return element<float>(tensor, index);
  if (tensor.type->block_bytes == 1) {
    const auto exponent = element<uint8_t>(tensor, index);
    return exponent == 255 ? NAN : std::ldexp(1.0F, exponent - 127);
  }
  const auto bits = element<uint16_t>(tensor, index);
  return tensor.type->name[0] == 'B' ? host::from_bf16(bits) : host::from_f16(bits);
}

int64_t integer_element(const checkpoint::Tensor& tensor, int64_t index) {
  if (tensor.type->block_bytes == 8) return element<int64_t>(tensor, index);
  return tensor.type->block_bytes == 4 ? element<int32_t>(tensor, index) : element<uint8_t>(tensor, index);
}

RowMaker assemble(const Registry& registry, const std::string& format, int64_t cols,
                  const RowReader& read_row) {
  return [=](int64_t begin, int64_t rows, uint8_t* to) {
    constexpr int64_t kRowsAtOnce = 256;
    host::Bytes codes(std::min(rows, kRowsAtOnce) * cols);
    for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
      const int64_t count = std::min(kRowsAtOnce, rows - first);
      Weights part = registry.weights(format.c_str(), count, cols);
      part.data = to;
      for (int64_t i = 0; i < count; ++i, to += part.bytes / count)
        read_row(begin + first + i, &codes[i * cols], to);
      registry.call("put_codes", {{"codes", Tensor(codes.data(), QC_U8, {count, cols})}, {"w", part}});
    }
  };
}

void unpack_nibbles(const checkpoint::Tensor& tensor, int64_t first_byte, int64_t count, uint8_t* codes) {
  for (int64_t i = 0; i < count; i += 2) {
    const auto pair = element<uint8_t>(tensor, first_byte + i / 2);
    codes[i] = pair & 15;
    codes[i + 1] = pair >> 4;
  }
}

}  // namespace qc::model
