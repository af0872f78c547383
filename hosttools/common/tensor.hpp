// A dense tensor that owns its memory, on either device.
#pragma once

#include "common/numbers.hpp"

#include <quixicore/quixicore.hpp>

namespace qc::host {

// Copies share the memory. Reads and writes use the default stream and wait until done, so synchronise
// any other stream that touches the tensor first.
class OwnedTensor {
 public:
  OwnedTensor() = default;
  // Uninitialised, with the dtype, device and shape of `like`.
  OwnedTensor(const Registry& registry, const Tensor& like);
  OwnedTensor(const Registry& registry, qc_dtype dtype, std::initializer_list<int64_t> shape, Device device)
      : OwnedTensor(registry, Tensor(nullptr, dtype, shape, device)) {}

  [[nodiscard]] const Tensor& view() const { return view_; }
  [[nodiscard]] const Buffer& buffer() const { return buffer_; }

  // For f16, bf16 and f32; writing rounds to the dtype.
  void write(std::span<const float> values) const;
  [[nodiscard]] std::vector<float> read() const;

  // A copy in new memory.
  [[nodiscard]] OwnedTensor to(const Registry& registry, Device device) const;

 private:
  Tensor view_;
  Buffer buffer_;
};

OwnedTensor make_tensor(const Registry& registry, std::span<const float> values, qc_dtype dtype,
                        std::initializer_list<int64_t> shape, Device device);

// A copy on the device of a dense tensor on the CPU, which need not be aligned.
OwnedTensor upload(const Registry& registry, const Tensor& tensor, Device device);

Bytes read_bytes(const Buffer& buffer);
// Throws unless the bytes fill the buffer exactly.
void write_bytes(const Buffer& buffer, std::span<const uint8_t> bytes);

// Between any two devices, after which it waits.
void copy_memory(const Registry& registry, void* to, Device to_device, const void* from, Device from_device,
                 uint64_t bytes);

}  // namespace qc::host
