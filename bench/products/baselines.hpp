// What our kernels are measured against. Each is timed once in a run, by the same method as they are.
#pragma once

#include "common/timing.hpp"

#include <array>
#include <map>
#include <optional>

namespace qc::bench {

class Baselines {
 public:
  Baselines(const Registry& registry, Device device, host::Sampling sampling);

  // A kernel that only reads this much. On the CPU it is one thread.
  host::Timing read_floor(uint64_t bytes);
  // A copy whose reads and writes add up to this much.
  host::Timing copy(uint64_t traffic_bytes);
  // Nothing on the CPU, or in a build without cuBLAS.
  std::optional<host::Timing> cublas_f16(int64_t tokens, host::WeightShape shape);
  // The host time of launching an empty kernel. Nothing on the CPU.
  std::optional<host::Timing> empty_launch();

  // The host time of one call of `enqueue`, which leaves out the wait for the stream.
  host::Timing host_time(const std::function<void(const host::Stream&)>& enqueue) const;

 private:
  [[nodiscard]] bool on_gpu() const { return stream_.device().type == QC_CUDA; }
  [[nodiscard]] host::ColdMemory random_memory(uint64_t bytes) const;
  [[nodiscard]] host::Timing time(int64_t copies, const std::function<void(int64_t)>& enqueue) const {
    return host::time_launches(stream_, copies, enqueue, sampling_);
  }
  [[nodiscard]] host::Timing time_read(uint64_t bytes) const;
  [[nodiscard]] host::Timing time_copy(uint64_t bytes) const;
  void time_cublas(int64_t tokens, host::WeightShape shape);

  Registry registry_;
  host::Stream stream_;
  host::Sampling sampling_;
  bool has_dependent_launch_ = false;
  std::map<uint64_t, host::Timing> reads_;
  std::map<uint64_t, host::Timing> copies_;
  std::map<std::array<int64_t, 3>, host::Timing> products_;
};

}  // namespace qc::bench
