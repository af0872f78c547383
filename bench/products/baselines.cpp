#include "baselines.hpp"

#include "common/gpu_info.hpp"
#include "common/samples.hpp"
#include "gpu.hpp"

#include <numeric>

namespace qc::bench {
namespace {

constexpr bool has_cuda = QUIXICORE_HAS_CUDA;
constexpr bool has_cublas = QUIXICORE_HAS_CUBLAS;

host::Timing faster(const host::Timing& a, const host::Timing& b) {
  return a.median_ms <= b.median_ms ? a : b;
}

void read_on_cpu(const void* from, uint64_t bytes, void* sink) {
  const auto* words = static_cast<const uint64_t*>(from);
  *static_cast<uint64_t*>(sink) = std::accumulate(words, words + bytes / sizeof(uint64_t), uint64_t{0});
}

}  // namespace

Baselines::Baselines(const Registry& registry, Device device, host::Sampling sampling)
    : registry_(registry), stream_(registry, device), sampling_(sampling) {
  if (!on_gpu()) return;
  if (!has_cuda) throw std::runtime_error("this benchmark was built without CUDA; use --device cpu");
  const qc_gpu_info info = host::gpu_info(registry, device);
  has_dependent_launch_ = info.arch >= 90;
}

host::ColdMemory Baselines::random_memory(uint64_t bytes) const {
  host::ColdMemory memory(registry_, stream_.device(), bytes);
  const host::Bytes pattern = host::random_bytes(std::min<uint64_t>(bytes, 1U << 20U), 1);
  stream_.copy(memory.at(0), pattern.data(), pattern.size());
  stream_.repeat(memory.at(0), pattern.size(), bytes);
  memory.replicate(stream_);
  return memory;
}

host::Timing Baselines::time_read(uint64_t bytes) const {
  const host::ColdMemory memory = random_memory(bytes);
  const Buffer sink = registry_.allocate(stream_.device(), sizeof(uint64_t));
  if constexpr (has_cuda) {
    const auto time_kernel = [&](bool dependent) {
      return time(memory.count(), [&](int64_t copy) {
        gpu::read_only(stream_.handle(), memory.at(copy), bytes, sink.data(), dependent);
      });
    };
    if (has_dependent_launch_) return faster(time_kernel(false), time_kernel(true));
    if (on_gpu()) return time_kernel(false);
  }
  return time(memory.count(), [&](int64_t copy) { read_on_cpu(memory.at(copy), bytes, sink.data()); });
}

host::Timing Baselines::time_copy(uint64_t bytes) const {
  const host::ColdMemory from = random_memory(bytes);
  const host::ColdMemory to(registry_, stream_.device(), bytes);
  const host::Timing by_runtime =
      time(from.count(), [&](int64_t copy) { stream_.copy(to.at(copy), from.at(copy), bytes); });
  if constexpr (has_cuda) {
    const auto kernel = [&](int64_t copy) { gpu::copy(stream_.handle(), to.at(copy), from.at(copy), bytes); };
    if (on_gpu()) return faster(by_runtime, time(from.count(), kernel));
  }
  return by_runtime;
}

void Baselines::time_cublas([[maybe_unused]] int64_t tokens, [[maybe_unused]] host::WeightShape shape) {
  if constexpr (has_cublas) {
    const Device device = stream_.device();
    const host::DenseSample w = host::sample_dense_weights(registry_, shape, QC_F16, device);
    const host::DenseSample x = host::sample_activations(registry_, tokens, shape.cols, QC_F16, device);
    const host::OwnedTensor y(registry_, QC_F16, {tokens, shape.rows}, device);
    const host::ColdMemory copies(registry_, device, w.tensor.buffer().bytes());
    stream_.copy(copies.at(0), w.tensor.buffer().data(), w.tensor.buffer().bytes());
    copies.replicate(stream_);
    const host::Timing timing = time(copies.count(), [&](int64_t copy) {
      gpu::cublas_f16(stream_.handle(), x.tensor.view().data, copies.at(copy), y.view().data,
                      static_cast<int>(tokens), static_cast<int>(shape.rows), static_cast<int>(shape.cols));
    });
    const double error = host::product_error(y, x.pattern, w.pattern).relative;
    if (error > host::row_tolerance(QC_F16)) {
      throw std::runtime_error("cuBLAS's product has a relative error of " + std::to_string(error));
    }
    products_[{tokens, shape.rows, shape.cols}] = timing;
  }
}

host::Timing Baselines::read_floor(uint64_t bytes) {
  if (!reads_.contains(bytes)) reads_.emplace(bytes, time_read(bytes));
  return reads_.at(bytes);
}

host::Timing Baselines::copy(uint64_t traffic_bytes) {
  if (!copies_.contains(traffic_bytes)) copies_.emplace(traffic_bytes, time_copy(traffic_bytes / 2));
  return copies_.at(traffic_bytes);
}

std::optional<host::Timing> Baselines::cublas_f16(int64_t tokens, host::WeightShape shape) {
  if (!has_cublas || !on_gpu()) return std::nullopt;
  const std::array key{tokens, shape.rows, shape.cols};
  if (!products_.contains(key)) time_cublas(tokens, shape);
  return products_.at(key);
}

std::optional<host::Timing> Baselines::empty_launch() {
  if constexpr (has_cuda) {
    if (on_gpu()) return host_time([](const host::Stream& stream) { gpu::empty_kernel(stream.handle()); });
  }
  return std::nullopt;
}

host::Timing Baselines::host_time(const std::function<void(const host::Stream&)>& enqueue) const {
  // Few enough that the driver's queue never fills, which would make the host wait for the GPU.
  constexpr int64_t calls = 200;
  std::vector<double> samples;
  for (int sample = -sampling_.warmup; sample < sampling_.iters; ++sample) {
    const auto start = std::chrono::steady_clock::now();
    for (int64_t call = 0; call < calls; ++call) enqueue(stream_);
    const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
    stream_.synchronize();
    if (sample >= 0) samples.push_back(elapsed.count() / calls);
  }
  return host::summarize(std::move(samples), calls);
}

}  // namespace qc::bench
