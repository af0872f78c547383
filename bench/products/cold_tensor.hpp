#pragma once

#include "cases.hpp"

namespace qc::bench {

// Copies of a dense matrix, as ColdWeights are of packed ones.
class ColdTensor {
 public:
  ColdTensor(const Context& context, const host::OwnedTensor& tensor)
      : memory_(context.registry, context.device, tensor.buffer().bytes()),
        views_(static_cast<size_t>(memory_.count()), tensor.view()) {
    const auto stream = host::Stream::default_of(context.registry, context.device);
    stream.copy(memory_.at(0), tensor.buffer().data(), tensor.buffer().bytes());
    memory_.replicate(stream);
    for (int64_t copy = 0; copy < count(); ++copy) views_[copy].data = memory_.at(copy);
  }

  [[nodiscard]] int64_t count() const { return memory_.count(); }
  [[nodiscard]] const Tensor& operator[](int64_t copy) const { return views_[copy]; }

 private:
  host::ColdMemory memory_;
  std::vector<Tensor> views_;
};

}  // namespace qc::bench
