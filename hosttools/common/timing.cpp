#include "common/timing.hpp"

#include <cmath>
#include <numeric>

namespace qc::host {
namespace {

constexpr uint64_t most_copies = 16384;
constexpr uint64_t copy_alignment = 4096;
constexpr uint64_t plane_alignment = 256;
// A graph's own start is shared among several launches.
constexpr int64_t least_brief_launches = 8;
// Longer launches are steady and hardly feel the cache, so they get a short graph and half the samples.
constexpr double long_launch_ms = 0.2;
constexpr double long_graph_ms = 2;
constexpr int least_long_samples = 3;

uint64_t round_up(uint64_t value, uint64_t step) { return (value + step - 1) / step * step; }

int64_t copy_count(Device device, uint64_t stride) {
  if (device.type == QC_CPU) return 1;
  return static_cast<int64_t>(std::clamp<uint64_t>(cold_bytes / stride + 1, 2, most_copies));
}

uint64_t bytes_with_planes(const OwnedWeights& weights) {
  uint64_t bytes = weights.buffer().bytes();
  for (const Plane& plane : weights.planes()) {
    bytes = round_up(bytes, plane_alignment) + plane.tensor.buffer().bytes();
  }
  return bytes;
}

double quantile(const std::vector<double>& sorted, double fraction) {
  const double position = fraction * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)],
                   position - static_cast<double>(below));
}

std::vector<double> sample_replays(const Stream& stream, const Capture& capture, int64_t launches,
                                   Sampling sampling) {
  const std::function<void()> replay = capture(launches);
  Event start(stream);
  Event end(stream);
  std::vector<double> samples;
  for (int sample = -sampling.warmup; sample < sampling.iters; ++sample) {
    if (stream.device().type != QC_CPU) replay();  // Keeps the GPU busy while the timed replay is submitted.
    start.record();
    replay();
    end.record();
    const double elapsed = end.milliseconds_since(start);
    if (sample >= 0) samples.push_back(elapsed / static_cast<double>(launches));
  }
  return samples;
}

}  // namespace

Timing summarize(std::vector<double> milliseconds, int64_t batch) {
  if (milliseconds.empty()) throw Error(QC_INVALID_ARGUMENT, "timing needs at least one sample");
  std::sort(milliseconds.begin(), milliseconds.end());
  const auto count = static_cast<double>(milliseconds.size());
  const double mean = std::accumulate(milliseconds.begin(), milliseconds.end(), 0.0) / count;
  double variance = 0;
  for (const double sample : milliseconds) variance += (sample - mean) * (sample - mean) / count;
  return {quantile(milliseconds, 0.5), quantile(milliseconds, 0.2), quantile(milliseconds, 0.8),
          mean > 0 ? std::sqrt(variance) / mean : 0, batch};
}

ColdMemory::ColdMemory(const Registry& registry, Device device, uint64_t bytes)
    : stride_(round_up(std::max<uint64_t>(bytes, 1), copy_alignment)),
      count_(copy_count(device, stride_)),
      buffer_(registry.allocate(device, stride_ * static_cast<uint64_t>(count_))) {}

void ColdMemory::replicate(const Stream& stream) const {
  stream.repeat(buffer_.data(), stride_, buffer_.bytes());
  stream.synchronize();
}

ColdWeights::ColdWeights(const Registry& registry, const OwnedWeights& weights)
    : original_(weights), memory_(registry, weights.view().device, bytes_with_planes(weights)) {
  const Stream stream = Stream::default_of(registry, weights.view().device);
  // The views point into these two, so they must not grow.
  planes_.reserve(static_cast<size_t>(count()) * weights.planes().size());
  plane_args_.reserve(planes_.capacity());
  for (int64_t copy = 0; copy < count(); ++copy) {
    uint64_t offset = 0;
    const auto place = [&](const Buffer& source) {
      char* address = memory_.at(copy) + offset;
      if (copy == 0) stream.copy(address, source.data(), source.bytes());
      offset = round_up(offset + source.bytes(), plane_alignment);
      return address;
    };
    Weights& view = views_.emplace_back(original_.view());
    view.data = place(original_.buffer());
    view.planes = plane_args_.data() + plane_args_.size();
    for (const Plane& plane : original_.planes()) {
      planes_.emplace_back(plane.tensor.view()).data = place(plane.tensor.buffer());
      plane_args_.push_back(qc_arg_tensor(plane.name.c_str(), &planes_.back()));
    }
  }
  memory_.replicate(stream);
}

Timing time_replays(const Stream& stream, int64_t copies, const Capture& capture, Sampling sampling) {
  int64_t launches = copies;
  if (stream.device().type != QC_CPU) {
    launches = std::max(copies, least_brief_launches);
    const double rough_ms = sample_replays(stream, capture, 2, {.warmup = 0, .iters = 1})[0];
    if (rough_ms > long_launch_ms) {
      launches = std::clamp<int64_t>(std::lround(long_graph_ms / rough_ms), 2, launches);
      sampling.iters = std::min(sampling.iters, std::max(least_long_samples, (sampling.iters + 1) / 2));
    }
  }
  return summarize(sample_replays(stream, capture, launches, sampling), launches);
}

Timing time_launches(const Stream& stream, int64_t copies, const std::function<void(int64_t)>& enqueue,
                     Sampling sampling) {
  enqueue(0);  // A library may set itself up in its first call, which cannot be captured.
  const auto capture = [&](int64_t launches) -> std::function<void()> {
    const Graph graph(stream, [&enqueue, launches, copies] {
      for (int64_t launch = 0; launch < launches; ++launch) enqueue(launch % copies);
    });
    return [graph] { graph.launch(); };
  };
  return time_replays(stream, copies, capture, sampling);
}

Timing time_plan(const Registry& registry, const Plan& plan, const char* name, const ColdWeights& weights,
                 std::vector<Arg> others, Sampling sampling) {
  const Device device = weights[0].device;
  const Stream stream(registry, device);
  const Buffer workspace = registry.allocate(device, plan.workspace_bytes());
  others.emplace_back(name, weights[0]);
  const auto enqueue = [&](int64_t copy) {
    others.back() = Arg(name, weights[copy]);
    plan.run(others, stream.launch(workspace, QC_RUN_CONSTANT_WEIGHTS));
  };
  return time_launches(stream, weights.count(), enqueue, sampling);
}

}  // namespace qc::host
