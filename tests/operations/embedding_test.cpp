#include "devices.hpp"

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

}  // namespace
}  // namespace qc::test
