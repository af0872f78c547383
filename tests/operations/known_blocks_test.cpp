// One block of each format, with values worked out from its layout and not by any decoder.
#include "devices.hpp"

#include <map>

namespace qc::test {
namespace {

struct KnownBlock {
  std::map<size_t, host::Bytes> bytes;  // by offset; the rest are zero
  std::vector<float> group_values;      // of equal groups, where the code is zero
  std::map<size_t, float> other_values;
};

const std::map<std::string, KnownBlock> known_blocks{
    // d = -0.5, w = d * (q - 8). Byte 2 + j holds weight j in its low half and j + 16 in its high half.
    {"q4_0",
     {{{0, {0x00, 0xB8, 0xF8, 0x19}}, {17, {0x7C}}},
      {4},
      {{0, -0.0F}, {16, -3.5F}, {1, -0.5F}, {17, 3.5F}, {15, -2}, {31, 0.5F}}}},
    // d = 0.25, w = d * q.
    {"q8_0",
     {{{0, {0x00, 0x34, 0x80, 0x7F}}, {17, {0x01}}, {33, {0xFF}}},
      {0},
      {{0, -32}, {1, 31.75F}, {15, 0.25F}, {31, -0.25F}}}},
    // d = 1, dmin = 0.5, sc = 1 2 3 63 4 21 38 55, mn = 0 2 4 6 56 42 28 14, w = d * sc * q - dmin * mn.
    {"q4_K",
     {{{0, {0x00, 0x3C, 0x00, 0x38}},
       {4, {0x01, 0x42, 0x83, 0xFF, 0xC0, 0x82, 0x44, 0x06, 0x84, 0xA5, 0xC6, 0xE7}},
       {16, {0x21}},
       {53, {0xF7}},
       {96, {0x93}},
       {143, {0x5A}}},
      {0, -1, -2, -3, -28, -21, -14, -7},
      {{0, 1}, {32, 3}, {69, 19}, {101, 942}, {144, -16}, {176, 168}, {223, 366}, {255, 268}}}},
    // d = 0.5, sc = 1 to 8, -1 to -6, 127 and -128, w = d * sc * (q - 32). The codes set are 1 19 34 52 32
    // 8 63.
    {"q6_K",
     {{{0, {0x21}},
       {32, {0x43}},
       {127, {0xF8, 0xE4}},
       {191, {0xC2}},
       {192, {1, 2, 3, 4, 5, 6, 7, 8, 0xFF, 0xFE, 0xFD, 0xFC, 0xFB, 0xFA, 0x7F, 0x80}},
       {208, {0x00, 0x38}}},
      {-16, -32, -48, -64, -80, -96, -112, -128, 16, 32, 48, 64, 80, 96, -2032, 2048},
      {{0, -15.5F}, {32, -19.5F}, {64, 5}, {96, 70}, {159, -0.0F}, {191, 48}, {255, -1984}}}}};

ON_BOTH_DEVICES("known blocks decode to their values") {
  for (const auto& [name, block] : known_blocks) {
    const host::FormatInfo format = host::format_info(registry(), name);
    host::Bytes bytes(static_cast<size_t>(format.block_bytes));
    for (const auto& [offset, run] : block.bytes) std::copy(run.begin(), run.end(), &bytes.at(offset));
    std::vector<float> values;
    for (const float value : block.group_values) {
      values.insert(values.end(), static_cast<size_t>(format.block_length) / block.group_values.size(),
                    value);
    }
    for (const auto& [position, value] : block.other_values) values.at(position) = value;

    const auto canonical = host::load_weights(registry(), name, {1, format.block_length}, bytes, cpu);
    for (const Layout layout : layouts) {
      INFO(format.name, " ", name_of(layout));
      const host::OwnedTensor decoded = host::dequantize(registry(), place(canonical, device, layout).view());
      CHECK_SAME_BYTES(host::read_bytes(decoded.buffer()), host::encode(values, QC_F32), sizeof(float));
    }
  }
}

}  // namespace
}  // namespace qc::test
