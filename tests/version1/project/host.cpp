// Uses the C++ wrapper on the plugin beside it. Its argument is that plugin's folder.
#include <quixicore/quixicore.hpp>

#include <array>
#include <cmath>
#include <iostream>

namespace {

// The weights are exact in three bits.
float product(const qc::Registry& registry, qc::Device device) {
  std::array<float, 32> values{};
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 8);
  const qc::Buffer row = registry.allocate(device, sizeof values);
  row.write(values.data(), sizeof values);
  const qc::Tensor x(row.data(), QC_F32, {1, 32}, row.device());

  qc::Weights packed = registry.weights("kept", 1, 32, device);
  qc::Weights w = registry.weights("kept", 1, 32, device, qc::Layout::prepared);
  const qc::Buffer memory[] = {registry.allocate(device, packed.bytes), registry.allocate(device, w.bytes)};
  packed.data = memory[0].data();
  w.data = memory[1].data();
  registry.call("quantize", {{"dense", x}, {"w", packed}});
  registry.call("prepare", {{"canonical", packed}, {"prepared", w}});

  const qc::Plan plan =
      registry.plan("qgemm", device, {{"w", w}, {"dtype", "f32"}, {"M", 1}}, qc::PlanOptions{});
  const qc::Buffer workspace = registry.allocate(device, plan.workspace_bytes());
  qc::Tensor y = plan.shape("y");
  const qc::Buffer result = registry.allocate(device, y.elements() * sizeof(float));
  y.data = result.data();
  const qc::Tensor* no_bias = nullptr;
  const std::vector<qc::Arg> args{{"x", x}, {"w", w}, {"bias", no_bias}, {"y", y}};
  plan.run(args, qc::Launch(nullptr, workspace.data(), workspace.bytes()));
  float sum = 0;
  result.read(&sum, sizeof sum);
  return sum;
}

bool refuses_infinity(const qc::Registry& registry) {
  float x = INFINITY;
  float total = 0;
  try {
    registry.call("kept_total",
                  {{"x", qc::Tensor(&x, QC_F32, {1})}, {"total", qc::Tensor(&total, QC_F32, {1}, qc::cpu)}});
  } catch (const qc::Error& error) {
    return error.status() == QC_INVALID_ARGUMENT;
  }
  return false;
}

}  // namespace

int main(int count, char** words) {
  const qc::Registry registry(std::vector<std::string>(words + 1, words + count));
  registry.load("kept");
  const float sum = product(registry, registry.default_device());
  std::cout << registry.describe(QC_FORMAT, "kept") << "\nthe product is " << sum << ", and should be 560\n";
  return std::fabs(sum - 560) < 1 && refuses_infinity(registry) && !registry.list(QC_PLUGIN).empty() ? 0 : 1;
}
