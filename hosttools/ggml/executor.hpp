// What one back end does with graphs.
#pragma once

#include <list>

#include "device.hpp"
#include "program.hpp"

namespace qc::ggml {

class Executor {
 public:
  // It owns `stock`. Construct and destroy it under an exclusive layout_mutex().
  Executor(WrappedDevice& device, ggml_backend_t stock);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  [[nodiscard]] const WrappedDevice& device() const { return device_; }
  [[nodiscard]] ggml_backend_t stock() const { return stream_.stock(); }

  // Brings each call's nodes together, and keeps its inputs alive until its outputs are written.
  void arrange(ggml_cgraph& graph, ggml_backend_graph_optimize_params& allocator) const;
  void run(const ggml_cgraph& graph);

 private:
  // What must happen to weights before a graph can run.
  struct Changes {
    Nodes to_prepare, to_keep_canonical;
  };

  [[nodiscard]] std::vector<Call> find_own_calls(const Graph& graph) const;
  Program* find_program(const ggml_cgraph& graph);
  // Null if it has listed changes.
  std::unique_ptr<Program> compile(const ggml_cgraph& graph, Changes& changes);
  void reserve(Buffer& buffer, uint64_t bytes);

  WrappedDevice& device_;
  Stream stream_;
  Plans plans_;
  Buffer unit_pairs_, workspace_, scratch_;
  uint64_t epoch_ = 0;  // the device's, when the programs were made
  // By their first node, and the last used first.
  std::unordered_map<const ggml_tensor*, std::list<std::unique_ptr<Program>>> programs_;
};

}  // namespace qc::ggml
