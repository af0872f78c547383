// bitsandbytes' NF4 and FP4. Each layer keeps its settings as JSON in a tensor.
#include <array>
#include <cmath>

#include "checkpoint/mapped_file.hpp"
#include "model/schemes.hpp"

namespace qc::model {
namespace {

constexpr int64_t kBlock = 64;
constexpr int64_t kBlockBytes = sizeof(float) + kBlock / 2;
constexpr int kCodes = 16;

int64_t extent(const Layer& layer, const Json& value, const char* what) {
  if (!is_extent(value))
    layer.refuse(cat("its ", what, " is ", printable(value.dump()), ", but must be a positive number"));
  return value.get<int64_t>();
}

// Our code for each of the file's. The formats sort their tables, and FP4's is stored in another order.
std::array<uint8_t, kCodes> our_codes(const Registry& registry, const Layer& layer, const std::string& format,
                                      const checkpoint::Tensor& table) {
  const host::OwnedWeights counting(registry, format, {1, kBlock}, cpu);
  assemble(registry, format, kBlock, [](int64_t /*row*/, uint8_t* codes, uint8_t* block) {
    const float one = 1;
    std::memcpy(block, &one, sizeof one);
    for (int i = 0; i < kBlock; ++i) codes[i] = i % kCodes;
  })(0, 1, static_cast<uint8_t*>(counting.buffer().data()));
  const auto values = host::dequantize(registry, counting.view()).read();
  std::array<uint8_t, kCodes> codes{};
  for (int i = 0; i < kCodes; ++i) {
    const float theirs = float_element(table, i);
    const auto found =
        std::ranges::find_if(values, [&](auto ours) { return std::abs(ours - theirs) < 1e-7; });
    if (found == values.end())
      layer.refuse(cat("its quant_map holds ", theirs, ", which ", format, " does not"));
    codes[i] = found - values.begin();
  }
  return codes;
}

// Nested scales are codes themselves, and come out as the f32 that bitsandbytes makes of them.
std::function<float(int64_t)> block_scales(const Layer& layer, const Json& state, int64_t blocks) {
  if (!state.contains("nested_blocksize")) {
    const auto& scales = layer.take("weight.absmax", {"F32"}, {blocks});
    return [&scales](int64_t block) { return float_element(scales, block); };
  }
  const int64_t size = extent(layer, state["nested_blocksize"], "nested_blocksize");
  if (!member_of(state, "nested_offset").is_number()) layer.refuse("its nested_offset is not a number");
  const auto& codes = layer.take("weight.absmax", {"U8"}, {blocks});
  const auto& table = layer.take("weight.nested_quant_map", {"F32"}, {256});
  const auto& scales = layer.take("weight.nested_absmax", {"F32"}, {ceil_div(blocks, size)});
  return [=, &codes, &table, &scales, offset = state["nested_offset"].get<float>()](int64_t block) {
    const float centred =
        float_element(table, element<uint8_t>(codes, block)) * float_element(scales, block / size);
    return centred + offset;
  };
}

}  // namespace

std::string bitsandbytes_state_name(std::string_view kind) {
  return cat("weight.quant_state.bitsandbytes__", kind);
}

Entry import_bitsandbytes(const Registry& registry, const Layer& layer, std::string_view kind) {
  const auto& text = layer.take(bitsandbytes_state_name(kind), {"U8"});
  const Json state = parse_object(checkpoint::as_text(text.data), "tensor " + quote(text.name));
  for (const auto& [key, value] : state.items()) {
    if (!matches_any(model_data("schemes").at("bitsandbytes").at("layer"), key) ||
        (key == "quant_type" && value != kind))
      layer.refuse(cat("bitsandbytes with the setting ", quote(key), " (", printable(value.dump()),
                       ") is not supported"));
  }
  const Json& stated = member_of(state, "shape");
  if (!stated.is_array() || stated.size() != 2)
    layer.refuse(cat("its shape is ", printable(stated.dump()), ", but must be a matrix's"));
  const host::WeightShape shape{extent(layer, stated[0], "shape"), extent(layer, stated[1], "shape")};
  const int64_t size = extent(layer, member_of(state, "blocksize"), "blocksize");
  require_whole_blocks(layer, shape.cols, kBlock);
  if (size % kBlock != 0)
    layer.refuse(cat("bitsandbytes with a block size of ", size,
                     " is not supported; it must be a multiple of ", kBlock));
  const auto& pairs = layer.take("weight", {});  // With quant_storage the bytes carry another dtype.
  if (2 * std::ssize(pairs.data) != shape.rows * shape.cols)
    layer.refuse(cat("its shape does not fit the ", pairs.data.size(), " bytes of \"weight\""));
  // Blocks run on from one row into the next.
  const int64_t blocks = ceil_div(shape.rows * shape.cols, size);
  const auto scale_of = block_scales(layer, state, blocks);
  for (int64_t block = 0; block < blocks; ++block) {
    if (!std::isfinite(scale_of(block))) layer.refuse(cat("scale ", block, " is not finite"));
  }
  const std::string format = cat("bnb_", kind);
  const auto ours = our_codes(registry, layer, format, layer.take("weight.quant_map", {"F32"}, {kCodes}));
  const auto read_row = [=, &pairs](int64_t row, uint8_t* codes, uint8_t* out) {
    const int64_t first = row * shape.cols;
    for (int64_t i = 0; i < shape.cols; i += 2) {
      const auto pair = element<uint8_t>(pairs, (first + i) / 2);
      codes[i] = ours[pair >> 4];
      codes[i + 1] = ours[pair & 15];
    }
    for (int64_t i = 0; i < shape.cols; i += kBlock, out += kBlockBytes) {
      const float scale = scale_of((first + i) / size);
      std::memcpy(out, &scale, sizeof scale);
    }
  };
  return {.name = pairs.name,
          .shape = {shape.rows, shape.cols},
          .origin = "bitsandbytes",
          .format = format,
          .make_rows = assemble(registry, format, shape.cols, read_row)};
}

}  // namespace qc::model
