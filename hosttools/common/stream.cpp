#include "common/stream.hpp"

namespace qc::host {
namespace {

std::shared_ptr<void> own(void* handle, int32_t gpu, qc_status (*destroy)(int32_t, void*)) {
  return {handle, [=](void* owned) { destroy(gpu, owned); }};
}

}  // namespace

Stream Stream::default_of(const Registry& registry, Device device) {
  return {device.type == QC_CPU ? nullptr : &registry.runtime(), device};
}

Stream Stream::borrowed(const Registry& registry, Device device, void* handle) {
  Stream stream = default_of(registry, device);
  stream.handle_.reset(handle, [](void* /*handle*/) {});
  return stream;
}

Stream::Stream(const Registry& registry, Device device) : Stream(default_of(registry, device)) {
  if (runtime_ == nullptr) return;
  void* created = nullptr;
  check(runtime_->stream_create(device.ordinal, &created));
  handle_ = own(created, device.ordinal, runtime_->stream_destroy);
}

void Stream::copy(void* to, const void* from, uint64_t bytes) const {
  if (bytes == 0) return;
  if (runtime_ == nullptr) {
    std::memcpy(to, from, bytes);
  } else {
    check(runtime_->copy(device_.ordinal, handle(), to, from, bytes));
  }
}

void Stream::fill(void* to, uint8_t byte, uint64_t bytes) const {
  if (bytes == 0) return;
  if (runtime_ == nullptr) {
    std::memset(to, byte, bytes);
  } else {
    check(runtime_->fill(device_.ordinal, handle(), to, byte, bytes));
  }
}

void Stream::repeat(void* memory, uint64_t pattern_bytes, uint64_t total_bytes) const {
  for (uint64_t done = pattern_bytes; done > 0 && done < total_bytes; done *= 2) {
    copy(static_cast<char*>(memory) + done, memory, std::min(done, total_bytes - done));
  }
}

void Stream::synchronize() const {
  if (runtime_ != nullptr) check(runtime_->stream_synchronize(device_.ordinal, handle()));
}

Event::Event(Stream stream) : stream_(std::move(stream)) {
  if (stream_.runtime_ == nullptr) return;
  void* created = nullptr;
  check(stream_.runtime_->event_create(stream_.device_.ordinal, &created));
  handle_ = own(created, stream_.device_.ordinal, stream_.runtime_->event_destroy);
}

void Event::record() {
  if (stream_.runtime_ == nullptr) {
    host_time_ = std::chrono::steady_clock::now();
  } else {
    check(stream_.runtime_->event_record(stream_.device_.ordinal, stream_.handle(), handle_.get()));
  }
}

double Event::milliseconds_since(const Event& start) const {
  if (stream_.runtime_ == nullptr) {
    return std::chrono::duration<double, std::milli>(host_time_ - start.host_time_).count();
  }
  float elapsed = 0;
  check(
      stream_.runtime_->event_elapsed(stream_.device_.ordinal, start.handle_.get(), handle_.get(), &elapsed));
  return elapsed;
}

Graph::Graph(Stream stream, std::function<void()> enqueue) : stream_(std::move(stream)) {
  const qc_runtime* runtime = stream_.runtime_;
  if (runtime == nullptr) {
    replay_on_cpu_ = std::move(enqueue);
    return;
  }
  const int32_t gpu = stream_.device_.ordinal;
  void* captured = nullptr;
  check(runtime->capture_begin(gpu, stream_.handle()));
  try {
    enqueue();
  } catch (...) {
    // A stream left capturing would fail everything that follows.
    if (runtime->capture_end(gpu, stream_.handle(), &captured) == QC_OK)
      runtime->graph_destroy(gpu, captured);
    throw;
  }
  check(runtime->capture_end(gpu, stream_.handle(), &captured));
  handle_ = own(captured, gpu, runtime->graph_destroy);
}

void Graph::launch() const {
  if (stream_.runtime_ == nullptr) {
    replay_on_cpu_();
  } else {
    check(stream_.runtime_->graph_launch(stream_.device_.ordinal, stream_.handle(), handle_.get()));
  }
}

}  // namespace qc::host
