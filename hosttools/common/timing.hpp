// Timing with a cold cache: one graph of back-to-back launches, each on its own copy of the weights.
// On the CPU the same calls time plain runs by the host clock.
#pragma once

#include "common/stream.hpp"
#include "common/weights.hpp"

namespace qc::host {

// Of one launch.
struct Timing {
  double median_ms = 0;
  double p20_ms = 0;
  double p80_ms = 0;
  double cv = 0;      // standard deviation over mean
  int64_t batch = 1;  // launches in each timed sample
};

struct Sampling {
  int warmup = 1;
  int iters = 9;
};

Timing summarize(std::vector<double> milliseconds, int64_t batch);

inline constexpr uint64_t cold_bytes = uint64_t{400} << 20U;

// Room for enough copies of some data that none is still in the cache when its turn comes again: at least
// 400 MiB and two copies on a GPU (but at most 16384 copies), and one copy on the CPU.
class ColdMemory {
 public:
  ColdMemory(const Registry& registry, Device device, uint64_t bytes);

  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] char* at(int64_t copy) const {
    return static_cast<char*>(buffer_.data()) + static_cast<uint64_t>(copy) * stride_;
  }
  // Makes every copy equal to the first, and waits.
  void replicate(const Stream& stream) const;

 private:
  uint64_t stride_;
  int64_t count_;
  Buffer buffer_;
};

// Copies of weights and their planes in ColdMemory, on the weights' device.
class ColdWeights {
 public:
  ColdWeights(const Registry& registry, const OwnedWeights& weights);
  ColdWeights(const ColdWeights&) = delete;
  ColdWeights& operator=(const ColdWeights&) = delete;

  [[nodiscard]] int64_t count() const { return memory_.count(); }
  [[nodiscard]] const Weights& operator[](int64_t copy) const { return views_[static_cast<size_t>(copy)]; }

 private:
  OwnedWeights original_;
  ColdMemory memory_;
  std::vector<Tensor> planes_;
  std::vector<qc_arg> plane_args_;
  std::vector<Weights> views_;
};

// `capture(launches)` records that many launches, which take turns with the copies, and gives what replays
// them on the stream. PyTorch must do its own capturing.
using Capture = std::function<std::function<void()>(int64_t launches)>;
Timing time_replays(const Stream& stream, int64_t copies, const Capture& capture, Sampling sampling = {});

// `enqueue(copy)` puts one launch on the stream, using that one of the `copies`.
Timing time_launches(const Stream& stream, int64_t copies, const std::function<void(int64_t)>& enqueue,
                     Sampling sampling = {});

// Times a plan whose argument `name` is the weights, with QC_RUN_CONSTANT_WEIGHTS. `others` are the rest.
Timing time_plan(const Registry& registry, const Plan& plan, const char* name, const ColdWeights& weights,
                 std::vector<Arg> others, Sampling sampling = {});

}  // namespace qc::host
