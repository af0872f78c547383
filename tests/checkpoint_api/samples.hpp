// Small checkpoints whose contents the tests know.
#pragma once

#include <quixicore/checkpoint.hpp>

#include <nlohmann/json.hpp>

#include "../checkpoint/writers.hpp"
#include "operations/devices.hpp"

namespace qc::test {

template <class T>
std::string text_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// Any bytes will do for weights that are only moved.
inline std::string blocks(const char* format, host::WeightShape shape, uint64_t seed) {
  return text_of(host::random_bytes(
      registry().weights(format, shape.rows, shape.cols, cpu, Layout::canonical, shape.experts).bytes, seed));
}

// The file is gone by the time that this returns, and stays mapped.
inline Checkpoint opened(const std::string& file, const nlohmann::json& config = {}) {
  const ScratchFolder folder;
  write_file(folder / "model.safetensors", file);
  if (!config.is_null()) write_file(folder / "config.json", config.dump());
  return {registry(), folder.path()};
}

// layer.weight: 8-bit symmetric GPTQ in act-order. The even columns have the scale 1, and the odd ones 2.
struct Gptq {
  static constexpr int64_t kRows = 72;
  static constexpr int64_t kCols = 64;

  host::Bytes codes = host::random_bytes(kRows * kCols, 1);

  [[nodiscard]] float weight(int64_t row, int64_t column) const {
    return static_cast<float>((codes[(column / 4 * kRows + row) * 4 + column % 4] - 128) * (1 + column % 2));
  }

  [[nodiscard]] Checkpoint open() const {
    std::vector<float> scales(kRows, 1);
    scales.resize(2 * kRows, 2);
    std::vector<int32_t> groups;
    for (int32_t column = 0; column < kCols; ++column) groups.push_back(column % 2);
    return opened(SafetensorsWriter()
                      .tensor("layer.qweight", "I32", "[16,72]", text_of(codes))
                      .tensor("layer.qzeros", "I32", "[2,18]", std::string(2 * kRows, '\x7f'))
                      .tensor("layer.scales", "F32", "[2,72]", text_of(scales))
                      .tensor("layer.g_idx", "I32", "[64]", text_of(groups))
                      .bytes(),
                  {{"model_type", "sample"},
                   {"quantization_config", {{"quant_method", "gptq"}, {"bits", 8}, {"desc_act", true}}}});
  }
};

// layer.weight: NVFP4 [2, 16], whose codes are all 1.5, block scales 1 and tensor scale 0.25.
inline Checkpoint nvfp4_sample() {
  return opened(SafetensorsWriter()
                    .tensor("layer.weight", "U8", "[2,8]", std::string(16, '\x33'))
                    .tensor("layer.weight_scale", "F8_E4M3", "[2,1]", std::string(2, '\x38'))
                    .tensor("layer.weight_scale_2", "F32", "[]", text_of(std::vector{0.25F}))
                    .bytes(),
                {{"quantization_config", {{"quant_method", "modelopt"}, {"quant_algo", "NVFP4"}}}});
}

}  // namespace qc::test
