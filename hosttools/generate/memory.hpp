// All that a model keeps on its device. It is described first and allocated once, so that plans can be made,
// and a lack of memory found, before any work.
#pragma once

#include <deque>

#include "common/stream.hpp"

namespace qc::generate {

class Memory {
 public:
  Memory(const Registry& registry, Device device)
      : registry_(registry), device_(device), stream_(registry, device) {}
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  [[nodiscard]] const Registry& registry() const { return registry_; }
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] const host::Stream& stream() const { return stream_; }
  [[nodiscard]] uint64_t bytes() const { return bytes_; }

  // These stay where they are, and have no data until commit().
  Tensor& tensor(qc_dtype dtype, const std::vector<int64_t>& shape);
  // The same memory, in another shape.
  Tensor& view(const Tensor& of, const std::vector<int64_t>& shape);

  // Gives the tensor those contents at commit().
  void fill(const Tensor& tensor, std::function<std::vector<uint8_t>()> contents);
  void at_commit(std::function<void()> load) { loads_.push_back(std::move(load)); }
  void commit();

 private:
  Tensor& describe(qc_dtype dtype, const std::vector<int64_t>& shape);

  const Registry& registry_;
  Device device_;
  host::Stream stream_;
  std::deque<Tensor> tensors_;
  std::vector<std::function<void()>> loads_;
  std::vector<std::pair<void**, uint64_t>> offsets_;
  uint64_t bytes_ = 0;
  Buffer buffer_;
};

}  // namespace qc::generate
