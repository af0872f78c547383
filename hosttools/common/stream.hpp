// Streams, events and graphs that also work on the CPU, where work is done as soon as it is enqueued.
#pragma once

#include <quixicore/quixicore.hpp>

#include <chrono>
#include <functional>
#include <memory>

namespace qc::host {

class Stream {
 public:
  // A new stream. It does not synchronise with the default one, which Buffer's copies use.
  Stream(const Registry& registry, Device device);
  static Stream default_of(const Registry& registry, Device device);
  // One that stays its owner's.
  static Stream borrowed(const Registry& registry, Device device, void* handle);

  [[nodiscard]] void* handle() const { return handle_.get(); }
  [[nodiscard]] Device device() const { return device_; }

  void copy(void* to, const void* from, uint64_t bytes) const;
  void fill(void* to, uint8_t byte, uint64_t bytes) const;
  // Repeats the first `pattern_bytes` of the memory until it holds `total_bytes`.
  void repeat(void* memory, uint64_t pattern_bytes, uint64_t total_bytes) const;
  void synchronize() const;

  [[nodiscard]] Launch launch(const Buffer& workspace, uint32_t flags = 0) const {
    return {handle(), workspace.data(), workspace.bytes(), flags};
  }

 private:
  friend class Event;
  friend class Graph;
  Stream(const qc_runtime* runtime, Device device) : runtime_(runtime), device_(device) {}

  const qc_runtime* runtime_;  // null on the CPU
  Device device_;
  std::shared_ptr<void> handle_;
};

// A point in one stream's time.
class Event {
 public:
  explicit Event(Stream stream);

  void record();
  // Waits for this event.
  [[nodiscard]] double milliseconds_since(const Event& start) const;

 private:
  Stream stream_;
  std::shared_ptr<void> handle_;
  std::chrono::steady_clock::time_point host_time_;
};

class Graph {
 public:
  // Captures what `enqueue` puts on the stream, and then lets go of it. The CPU has no capture, so there
  // each launch calls `enqueue`, and what that refers to must outlive the graph.
  Graph(Stream stream, std::function<void()> enqueue);

  void launch() const;

 private:
  Stream stream_;
  std::shared_ptr<void> handle_;
  std::function<void()> replay_on_cpu_;
};

}  // namespace qc::host
