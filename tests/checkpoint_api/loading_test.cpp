#include <fstream>
#include <future>

#include "samples.hpp"

namespace qc::test {
namespace {

std::string read_back(const void* data, uint64_t bytes, Device device) {
  std::string copy(bytes, 0);
  const host::Stream stream(registry(), device);
  stream.copy(copy.data(), data, bytes);
  stream.synchronize();
  return copy;
}

std::string bytes_of(const qc_weights& weights) {
  return read_back(weights.data, weights.bytes, weights.device);
}

// In both layouts, on a stream of its own, and with guard bytes after the memory and the workspace.
void check_loads_as(const Checkpoint& model, const std::vector<std::string>& names, Device device,
                    const std::string& canonical, host::WeightShape shape) {
  constexpr uint64_t kGuard = 64;
  const host::Stream stream(registry(), device);
  const host::OwnedWeights whole = host::load_weights(
      registry(), "q8_0", shape, {reinterpret_cast<const uint8_t*>(canonical.data()), canonical.size()}, cpu);
  for (const Layout layout : layouts) {
    const bool prepared = layout == Layout::prepared;
    const Parameter parameter =
        model.parameter(names, device, {.flags = prepared ? 0 : uint32_t{QC_PARAMETER_CANONICAL}});
    CHECK(parameter.weights()->data == nullptr);
    CHECK(parameter.workspace_bytes() <= (prepared ? 16U << 20 : 0));
    const Buffer memory = registry().allocate(device, parameter.bytes() + kGuard);
    const Buffer workspace = registry().allocate(device, parameter.workspace_bytes() + kGuard);
    for (const Buffer& buffer : {memory, workspace}) stream.fill(buffer.data(), '!', buffer.bytes());
    parameter.load(memory.data(), parameter.bytes(), stream.launch(workspace));

    const host::OwnedWeights expected = prepared ? host::prepare(registry(), whole) : whole;
    CHECK(parameter.weights()->layout == expected.view().layout);
    CHECK(parameter.weights()->rows == shape.rows);
    CHECK((bytes_of(*parameter.weights()) == bytes_of(expected.view())));
    for (const Buffer& buffer : {memory, workspace}) {
      CHECK(read_back(static_cast<char*>(buffer.data()) + buffer.bytes() - kGuard, kGuard, device) ==
            std::string(kGuard, '!'));
    }
  }
}

// Of the product with the identity, which is the weights transposed.
std::vector<float> decoded(const Parameter& parameter, Device device) {
  const qc_weights& weights = *parameter.weights();
  std::vector<float> identity(weights.cols * weights.cols);
  for (int64_t i = 0; i < weights.cols; ++i) identity[i * weights.cols + i] = 1;
  const Buffer x = registry().allocate(device, identity.size() * sizeof(float));
  x.write(identity.data(), x.bytes());
  const host::OwnedTensor y(registry(), Tensor(nullptr, QC_F32, {weights.cols, weights.rows}, device));
  registry().call("qgemm", {{"x", Tensor(x.data(), QC_F32, {weights.cols, weights.cols}, device)},
                            {"w", weights},
                            {"perm", parameter.perm()},
                            {"y", y.view()}});
  return y.read();
}

// The most that this process has held since the last call.
int64_t peak_megabytes() {
  const std::string status = read_file("/proc/self/status");
  std::ofstream("/proc/self/clear_refs") << 5;
  return std::stoll(status.substr(status.find("VmHWM:") + 6)) / 1024;
}

ON_BOTH_DEVICES("joined experts have each part's rows in turn") {
  constexpr int64_t kRowBytes = 2 * 34;
  const std::string gate = blocks("q8_0", {70, 64, 3}, 1);
  const std::string up = blocks("q8_0", {5, 64, 3}, 2);
  const Checkpoint model = opened(GgufWriter()
                                      .tensor("gate", {3, 70, 64}, kTypeQ8_0, gate)
                                      .tensor("up", {3, 5, 64}, kTypeQ8_0, up)
                                      .bytes());
  std::string both;
  for (int64_t expert = 0; expert < 3; ++expert)
    both += gate.substr(expert * 70 * kRowBytes, 70 * kRowBytes) +
            up.substr(expert * 5 * kRowBytes, 5 * kRowBytes);
  check_loads_as(model, {"gate"}, device, gate, {70, 64, 3});
  check_loads_as(model, {"gate", "up"}, device, both, {75, 64, 3});
}

ON_BOTH_DEVICES("large matrices pass through the workspace in several ranges") {
  const std::string top = blocks("q8_0", {4001, 4096}, 1);
  const std::string bottom = blocks("q8_0", {3900, 4096}, 2);
  const Checkpoint model = opened(GgufWriter()
                                      .tensor("top", {4001, 4096}, kTypeQ8_0, top)
                                      .tensor("bottom", {3900, 4096}, kTypeQ8_0, bottom)
                                      .bytes());
  check_loads_as(model, {"top", "bottom"}, device, top + bottom, {7901, 4096});
}

ON_BOTH_DEVICES("big-endian weights are turned round") {
  const std::string little = blocks("q8_0", {3, 64}, 1);
  std::string big = little;
  for (size_t block = 0; block < big.size(); block += 34) std::swap(big[block], big[block + 1]);
  const Checkpoint model =
      opened(GgufWriter{.big_endian = true}.tensor("w", {3, 64}, kTypeQ8_0, big).bytes());
  check_loads_as(model, {"w"}, device, little, {3, 64});
}

ON_BOTH_DEVICES("an act-order layer multiplies as its file says") {
  const Gptq layer;
  const std::vector<float> weights =
      decoded(layer.open().load("layer.weight", device, {.flags = QC_PARAMETER_TAKES_PERM}), device);
  std::vector<float> expected;
  for (int64_t i = 0; i < Gptq::kRows * Gptq::kCols; ++i)
    expected.push_back(layer.weight(i % Gptq::kRows, i / Gptq::kRows));
  CHECK(weights == expected);
}

ON_BOTH_DEVICES("planes come with the weights") {
  const Parameter parameter = nvfp4_sample().load("layer.weight", device);
  CHECK(parameter.perm() == nullptr);
  CHECK(parameter.tensor() == nullptr);
  CHECK(decoded(parameter, device) == std::vector(32, 0.375F));
}

ON_BOTH_DEVICES("dense floats are converted on request, and other tensors never") {
  const std::vector<float> values = host::normal_values((1 << 20) + 3, 1);  // more than is read at once
  const Checkpoint model = opened(SafetensorsWriter()
                                      .tensor("ids", "U8", "[1,3]", "abc")
                                      .tensor("x", "F32", "[1048579]", text_of(values))
                                      .tensor("none", "F16", "[0,4]", "")
                                      .bytes());
  const auto loaded = [&](const char* name, qc_dtype asked, qc_dtype expected) {
    const Parameter parameter = model.load(name, device, {.dtype = asked});
    CHECK(parameter.weights() == nullptr);
    CHECK(parameter.tensor()->dtype == expected);
    CHECK(parameter.tensor()->rank == model.find(name)->rank);
    return read_back(parameter.tensor()->data, parameter.bytes(), device);
  };
  CHECK((loaded("x", 0, QC_F32) == text_of(values)));
  CHECK((loaded("x", QC_BF16, QC_BF16) == text_of(host::encode(values, QC_BF16))));
  CHECK(loaded("ids", QC_F16, QC_U8) == "abc");
  CHECK(loaded("none", QC_F32, QC_F32).empty());
}

TEST_CASE("loading takes no second copy of a tensor") {
  const auto check_peak = [](const Checkpoint& model) {
    const Parameter parameter = model.parameter("w.weight", cpu);
    const Buffer memory = registry().allocate(cpu, parameter.bytes());
    const Buffer workspace = registry().allocate(cpu, parameter.workspace_bytes());
    for (const Buffer& buffer : {memory, workspace}) std::memset(buffer.data(), 1, buffer.bytes());
    peak_megabytes();
    const int64_t before = peak_megabytes();
    parameter.load(memory.data(), memory.bytes(), {nullptr, workspace.data(), workspace.bytes()});
    CHECK(parameter.bytes() > 128U << 20);
    CHECK(peak_megabytes() - before < 48);
  };
  check_peak(
      opened(GgufWriter().tensor("w.weight", {32768, 4096}, kTypeQ8_0, std::string(136 << 20, 1)).bytes()));
  check_peak(opened(
      SafetensorsWriter()
          .tensor("w.weight", "I8", "[32768,4096]", std::string(128 << 20, 1))
          .tensor("w.weight_scale", "F32", "[1]", text_of(std::vector{1.0F}))
          .bytes(),
      {{"quantization_config", {{"quant_method", "compressed-tensors"}, {"format", "int-quantized"}}}}));
}

TEST_CASE("threads share a checkpoint") {
  const std::string weights = blocks("q8_0", {512, 4096}, 1);
  GgufWriter file;
  const Checkpoint model =
      opened(file.key("key", kU32, file.number(7U)).tensor("w", {512, 4096}, kTypeQ8_0, weights).bytes());
  const auto load_often = [&] {
    int right = 0;
    for (int round = 0; round < 8; ++round) {
      const Parameter loaded = model.load("w", cpu, {.flags = QC_PARAMETER_CANONICAL});
      if (bytes_of(*loaded.weights()) == weights && model.metadata("key")->as.integer == 7) ++right;
    }
    return right;
  };
  std::array<std::future<int>, 4> threads;
  for (std::future<int>& thread : threads) thread = std::async(std::launch::async, load_often);
  for (std::future<int>& thread : threads) CHECK(thread.get() == 8);
}

}  // namespace
}  // namespace qc::test
