// Quantizes a matrix to q4_0, prepares it and multiplies by it: on the GPU if there is one.
#include <quixicore/quixicore.hpp>

#include <cstdio>

int main() try {
  constexpr int N = 64, K = 256;
  std::vector<float> dense(N * K), x(K), y(N), expected(N);
  for (int k = 0; k < K; ++k) x[k] = static_cast<float>(k % 7);
  for (int i = 0; i < N * K; ++i) {
    dense[i] = static_cast<float>((i / K + i) % 16 - 8);  // q4_0 holds the integers -8 to 7 exactly
    expected[i / K] += dense[i] * x[i % K];
  }
  const qc::Registry registry;
  const qc::Device device = registry.default_device();
  std::vector<qc::Buffer> memory;
  const auto allocate = [&](uint64_t bytes) { return memory.emplace_back(registry.allocate(device, bytes)); };
  const auto upload = [&](const std::vector<float>& values, int rows, int cols) {
    allocate(values.size() * sizeof(float)).write(values.data(), values.size() * sizeof(float));
    return qc::Tensor(memory.back().data(), QC_F32, {rows, cols}, device);
  };
  qc::Weights canonical = registry.weights("q4_0", N, K, device);
  qc::Weights prepared = registry.weights("q4_0", N, K, device, qc::Layout::prepared);
  for (qc::Weights* weights : {&canonical, &prepared}) weights->data = allocate(weights->bytes).data();
  const qc::Buffer result = allocate(N * sizeof(float));
  const qc::Tensor output(result.data(), QC_F32, {1, N}, device);

  registry.call("quantize", {{"dense", upload(dense, N, K)}, {"w", canonical}});
  registry.call("prepare", {{"canonical", canonical}, {"prepared", prepared}});
  registry.call("qgemm", {{"x", upload(x, 1, K)}, {"w", prepared}, {"y", output}});
  result.read(y.data(), result.bytes());
  std::printf("the %s result is %s\n", device.type == QC_CPU ? "CPU" : "GPU",
              y == expected ? "right" : "wrong");
  return y == expected ? 0 : 1;
} catch (const qc::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
