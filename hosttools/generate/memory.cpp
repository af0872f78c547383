#include "generate/memory.hpp"

#include <unistd.h>

namespace qc::generate {

Tensor& Memory::describe(qc_dtype dtype, const std::vector<int64_t>& shape) {
  double elements = 1;
  for (const int64_t extent : shape) elements *= static_cast<double>(extent);
  if (elements > 0x1p44)
    throw Error(QC_INVALID_SHAPE, "the model's sizes call for a tensor that no memory can hold");
  return tensors_.emplace_back(nullptr, dtype, shape, device_);
}

Tensor& Memory::tensor(qc_dtype dtype, const std::vector<int64_t>& shape) {
  Tensor& tensor = describe(dtype, shape);
  const uint64_t bytes = tensor.elements() * qc_dtype_bytes(dtype);
  offsets_.emplace_back(&tensor.data, bytes_);
  bytes_ += (bytes + QC_WORKSPACE_ALIGNMENT - 1) / QC_WORKSPACE_ALIGNMENT * QC_WORKSPACE_ALIGNMENT;
  return tensor;
}

Tensor& Memory::view(const Tensor& of, const std::vector<int64_t>& shape) {
  Tensor& tensor = describe(of.dtype, shape);
  at_commit([&] { tensor.data = of.data; });
  return tensor;
}

void Memory::fill(const Tensor& tensor, std::function<std::vector<uint8_t>()> contents) {
  at_commit([this, &tensor, contents = std::move(contents)] {
    const std::vector<uint8_t> bytes = contents();
    stream_.copy(tensor.data, bytes.data(), bytes.size());
    stream_.synchronize();
  });
}

void Memory::commit() {
  auto available = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (device_.type == QC_CUDA) check(registry_.runtime().free_memory(device_.ordinal, &available));
  if (bytes_ > available) {
    throw Error(QC_RUNTIME_ERROR,
                "the weights, cache and activations need " + std::to_string(bytes_ >> 20) + " MiB, but " +
                    (device_.type == QC_CUDA ? "the GPU has only " : "this machine has only ") +
                    std::to_string(available >> 20) + " to give; use fewer tokens or a smaller format");
  }
  buffer_ = registry_.allocate(device_, bytes_);
  for (const auto& [data, offset] : offsets_) *data = static_cast<char*>(buffer_.data()) + offset;
  for (const auto& load : loads_) load();
  stream_.synchronize();
}

}  // namespace qc::generate
