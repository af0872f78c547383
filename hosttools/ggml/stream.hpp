// A stock back end, and the stream that it shares with our kernels. On the CPU, work is done as it is
// enqueued.
#pragma once

#include <ggml-backend.h>
#include <ggml-cpp.h>

#include <functional>

#include "library.hpp"

namespace qc::ggml {

class Stream {
 public:
  Stream(ggml_backend_t stock, Device device);

  [[nodiscard]] ggml_backend_t stock() const { return stock_.get(); }
  [[nodiscard]] void* handle() const { return handle_; }
  void synchronize() const { ggml_backend_synchronize(stock()); }
  // No later launch starts until all earlier ones have ended.
  void end_overlap() const;

  // Gives what replays the work: a CUDA graph where that is safe, and otherwise `enqueue` itself.
  [[nodiscard]] std::function<void()> record(std::function<void()> enqueue) const;

 private:
  ggml_backend_ptr stock_;
  Device device_;
  void* handle_ = nullptr;
  Buffer spare_word_;
};

#ifdef QC_WITH_CUDA
void* stream_of(ggml_backend_t stock);
void touch(int32_t gpu, void* stream, void* word);
bool can_capture(ggml_backend_t stock, int32_t gpu);
std::function<void()> capture(int32_t gpu, void* stream, const std::function<void()>& enqueue);
#endif

}  // namespace qc::ggml
