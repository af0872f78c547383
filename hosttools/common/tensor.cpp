#include "common/tensor.hpp"

#include "common/stream.hpp"

namespace qc::host {

OwnedTensor::OwnedTensor(const Registry& registry, const Tensor& like)
    : view_(like),
      buffer_(registry.allocate(like.device,
                                static_cast<uint64_t>(like.elements()) * qc_dtype_bytes(like.dtype))) {
  view_.data = buffer_.data();
  std::fill(std::begin(view_.strides), std::end(view_.strides), 0);
}

void OwnedTensor::write(std::span<const float> values) const {
  write_bytes(buffer_, encode(values, view_.dtype));
}

std::vector<float> OwnedTensor::read() const { return decode(read_bytes(buffer_), view_.dtype); }

OwnedTensor OwnedTensor::to(const Registry& registry, Device device) const {
  Tensor like = view_;
  like.device = device;
  OwnedTensor copy(registry, like);
  copy_memory(registry, copy.buffer_.data(), device, buffer_.data(), view_.device, buffer_.bytes());
  return copy;
}

OwnedTensor make_tensor(const Registry& registry, std::span<const float> values, qc_dtype dtype,
                        std::initializer_list<int64_t> shape, Device device) {
  OwnedTensor tensor(registry, dtype, shape, device);
  tensor.write(values);
  return tensor;
}

OwnedTensor upload(const Registry& registry, const Tensor& tensor, Device device) {
  Tensor like = tensor;
  like.device = device;
  OwnedTensor copy(registry, like);
  copy.buffer().write(tensor.data, copy.buffer().bytes());
  return copy;
}

Bytes read_bytes(const Buffer& buffer) {
  Bytes bytes(buffer.bytes());
  buffer.read(bytes.data(), bytes.size());
  return bytes;
}

void write_bytes(const Buffer& buffer, std::span<const uint8_t> bytes) {
  if (bytes.size() != buffer.bytes()) {
    throw Error(QC_INVALID_SHAPE, "got " + std::to_string(bytes.size()) + " bytes where the shape needs " +
                                      std::to_string(buffer.bytes()));
  }
  buffer.write(bytes.data(), bytes.size());
}

void copy_memory(const Registry& registry, void* to, Device to_device, const void* from, Device from_device,
                 uint64_t bytes) {
  const Stream stream = Stream::default_of(registry, to_device.type == QC_CPU ? from_device : to_device);
  stream.copy(to, from, bytes);
  stream.synchronize();
}

}  // namespace qc::host
