// Which tensors of a buffer are prepared. A tensor is rearranged where it lies, at its first product, and is
// put back before anything else sees its bytes.
#pragma once

#include <map>
#include <optional>

#include "device.hpp"

namespace qc::ggml {

// What one of our buffers has for its context.
struct WrappedBuffer {
  struct Known {
    uint64_t bytes;
    std::optional<Weights> prepared;  // Without it, the tensor stays canonical for good.
  };

  WrappedDevice& device;
  ggml_backend_buffer_ptr stock;
  std::map<const char*, Known> known = {};  // by address, under layout_mutex()
  std::atomic<bool> has_prepared = false;

  std::mutex taken_mutex = {};
  std::map<const void*, uint64_t> taken = {};  // the bytes of each tensor whose products are ours
};

// Null for another's tensor, and for one that has no memory.
WrappedBuffer* buffer_of(const ggml_tensor& tensor);

// Whether it is a leaf that no graph writes.
bool is_constant(const ggml_tensor& tensor);

// These two need layout_mutex(), at least shared.
enum class State { untouched, prepared, canonical_for_good };
State state_of(const ggml_tensor& tensor);
// Whether it is, or is a view of, weights that are prepared or could yet be.
bool needs_keeping(const ggml_tensor& tensor);

// These need it exclusively. They wait for the device's streams.
void prepare(const ggml_tensor& tensor, Buffer& staging);
void keep_canonical(const ggml_tensor& tensor);

// For a copy to or from the tensor, and takes the mutex itself. After a read it may be prepared again.
enum class Access { read, write };
void make_canonical(const ggml_tensor& tensor, Access access);

void note_taken(const ggml_tensor& weights);
// Says what share of the device's weights is ours, if that has changed. It needs layout_mutex().
void report_share(WrappedDevice& device);

}  // namespace qc::ggml
