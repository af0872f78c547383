#include "stream.hpp"

namespace qc::ggml {

Stream::Stream(ggml_backend_t stock, Device device) : stock_(stock), device_(device) {
#ifdef QC_WITH_CUDA
  if (device_.type != QC_CUDA) return;
  handle_ = stream_of(stock);
  spare_word_ = registry().allocate(device_, sizeof(uint32_t));
#endif
}

void Stream::end_overlap() const {
#ifdef QC_WITH_CUDA
  if (device_.type == QC_CUDA) touch(device_.ordinal, handle_, spare_word_.data());
#endif
}

std::function<void()> Stream::record(std::function<void()> enqueue) const {
#ifdef QC_WITH_CUDA
  if (device_.type == QC_CUDA && can_capture(stock(), device_.ordinal))
    return capture(device_.ordinal, handle_, enqueue);
#endif
  return enqueue;
}

}  // namespace qc::ggml
