#include "products.hpp"

#include <cmath>

namespace qc::test {
namespace {

ON_BOTH_DEVICES("an embedding is the scaled row plus the addend, and an id outside the table is a zero row") {
  constexpr float scale = 3.25F;
  for (const host::FormatInfo& format : formats_with("quantized_embedding", device)) {
    const host::OwnedWeights canonical = normal_weights(format, {37, 300}, 1);
    const auto [rows, cols, experts] = canonical.shape();
    const std::vector<int32_t> ids{
        5, -1, static_cast<int32_t>(rows) - 1, static_cast<int32_t>(rows), 0, INT32_MIN, 5, INT32_MAX};
    const std::vector<float> table = host::dequantize(registry(), canonical.view()).read();
    const std::vector<float> addend = host::normal_values(std::ssize(ids) * cols, 2);
    std::vector<float> expected = addend;
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      const int64_t id = ids[i / cols];
      const volatile float scaled =
          id >= 0 && id < rows ? scale * table[id * cols + i % cols] : 0;  // Not fused.
      expected[i] += scaled;
    }
    const host::OwnedTensor given(registry(), QC_I32, {std::ssize(ids)}, device);
    given.buffer().write(ids.data(), given.buffer().bytes());
    for (const Layout layout : layouts) {
      INFO(format.name, " ", name_of(layout));
      const host::OwnedWeights weights = place(canonical, device, layout);
      const auto in_place = host::make_tensor(registry(), addend, QC_F32, {std::ssize(ids), cols}, device);
      registry().call("quantized_embedding", {{"table", weights.view()},
                                              {"ids", given.view()},
                                              {"scale", double{scale}},
                                              {"add", in_place.view()},
                                              {"out", in_place.view()}});
      CHECK_SAME_BYTES(host::read_bytes(in_place.buffer()), host::encode(expected, QC_F32), sizeof(float));
    }
  }
}

ON_BOTH_DEVICES("a strict embedding gives a row of NaN, and a fault, for an id outside the table") {
  for (const host::FormatInfo& format : formats_with("quantized_embedding", device)) {
    const host::OwnedWeights canonical = normal_weights(format, {37, 300}, 1);
    const auto [rows, cols, experts] = canonical.shape();
    const std::vector<int32_t> ids{-1, 5, static_cast<int32_t>(rows), 0, INT32_MIN};
    const std::vector<float> table = host::dequantize(registry(), canonical.view()).read();
    const host::OwnedTensor given = index_tensor(ids, device);
    for (const Layout layout : layouts) {
      INFO(format.name, " ", name_of(layout));
      const host::OwnedWeights weights = place(canonical, device, layout);
      const auto out = host::make_tensor(registry(), std::vector<float>(ids.size() * cols, 777), QC_F32,
                                         {std::ssize(ids), cols}, device);
      const Fault fault = run_for_fault(
          "quantized_embedding", device,
          {{"table", weights.view()}, {"ids", given.view()}, {"strict", true}, {"out", out.view()}});
      CHECK(fault.status_word == QC_FAULT_INDEX);
      CHECK(fault.error.empty() == (device.type == QC_CUDA));
      const std::vector<float> values = out.read();
      int64_t wrong = 0;
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        const int64_t id = ids[i / cols];
        wrong +=
            (id >= 0 && id < rows ? values[i] == table[id * cols + i % cols] : std::isnan(values[i])) ? 0 : 1;
      }
      CHECK(wrong == 0);
    }
  }
}

}  // namespace
}  // namespace qc::test
