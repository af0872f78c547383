// FP8, NVFP4 and MXFP4 checkpoints.
#include <cmath>

#include "model/int4.hpp"
#include "model/schemes.hpp"

namespace qc::model {
namespace {

constexpr int64_t kFp8Tile = 128;

// One scale for each tile of the matrix.
struct Fp8Scales {
  const checkpoint::Tensor* values;
  int64_t tile_rows;
  int64_t tile_cols;
  int64_t across;

  [[nodiscard]] float at(int64_t row, int64_t column) const {
    return float_element(*values, row / tile_rows * across + column / tile_cols);
  }
};

std::pair<int64_t, int64_t> stated_tile(const Json& settings) {
  const Json* tile = &member_of(settings, "weight_block_size");
  for (const Json& group : member_of(settings, "config_groups")) {
    if (tile->is_null()) tile = &member_of(member_of(group, "weights"), "block_structure");
  }
  const auto is_extent = [](const Json& side) {
    return side.is_number_integer() && side > 0 && side <= INT32_MAX;
  };
  if (!tile->is_array() || tile->size() != 2 || !std::all_of(tile->begin(), tile->end(), is_extent))
    return {kFp8Tile, kFp8Tile};
  return {tile->at(0), tile->at(1)};
}

Fp8Scales fp8_scales(const Layer& layer, const Json& settings, int64_t rows, int64_t cols) {
  // Despite its name, the first multiplies too.
  const char* suffix = layer.has("weight_scale_inv") ? "weight_scale_inv" : "weight_scale";
  const auto& values = layer.take(suffix, {"F32", "F16", "BF16", "F8_E8M0"});
  for (int64_t i = 0; i < element_count(values); ++i) {
    if (!std::isfinite(float_element(values, i)))
      layer.refuse("scale " + std::to_string(i) + " is not finite");
  }
  if (element_count(values) == 1) return {&values, rows, cols, 1};
  if (values.shape == Shape{rows} || values.shape == Shape{rows, 1}) return {&values, 1, cols, 1};
  auto [tile_rows, tile_cols] = stated_tile(settings);
  if (values.shape.size() == 2 && values.shape[0] == rows && cols % values.shape[1] == 0 && tile_rows > 1 &&
      rows > 1) {
    tile_rows = 1;
    tile_cols = cols / values.shape[1];
  }
  if (tile_cols % 32 != 0)
    layer.refuse("FP8 with a scale for every " + std::to_string(tile_cols) +
                 " columns is not supported; it must be a multiple of 32");
  const int64_t across = ceil_div(cols, tile_cols);
  return {&layer.take(suffix, {}, {ceil_div(rows, tile_rows), across}), tile_rows, tile_cols, across};
}

// The codes stay bare, and the scales go into whichever plane has their shape.
void hold_as_fp8_raw(const Registry& registry, const checkpoint::Tensor& codes, const Fp8Scales& scales,
                     Entry& entry) {
  const host::WeightShape shape = entry.weight_shape();
  const bool by_row = scales.tile_rows == 1 && shape.rows > 1;
  entry.format = "fp8_raw";
  entry.planes = {{"tile_scale", QC_F32, {ceil_div(shape.rows, kFp8Tile), shape.cols / kFp8Tile}}};
  if (by_row) entry.planes.push_back({"row_scale", QC_F32, {shape.rows}});
  entry.read = [=, &codes, shapes = entry.planes] {
    host::OwnedWeights weights(registry, "fp8_raw", shape, cpu);
    copy_stored(codes, weights.buffer().data(), weights.buffer().bytes());
    std::vector<float> of_tiles;
    for (int64_t row = 0; row < shape.rows; row += kFp8Tile) {
      for (int64_t column = 0; column < shape.cols; column += kFp8Tile)
        of_tiles.push_back(by_row ? 1 : scales.at(row, column));
    }
    std::vector planes{new_plane(registry, shapes[0])};
    planes[0].tensor.write(of_tiles);
    if (by_row) {
      std::vector<float> of_rows;
      for (int64_t row = 0; row < shape.rows; ++row) of_rows.push_back(scales.at(row, 0));
      planes.emplace_back(new_plane(registry, shapes[1])).tensor.write(of_rows);
    }
    weights.set_planes(planes);
    return Packed{weights};
  };
}

void hold_as_fp8_f32(const Registry& registry, const checkpoint::Tensor& codes, const Fp8Scales& scales,
                     Entry& entry) {
  entry.format = "fp8_f32";
  entry.read = [=, &codes, shape = entry.weight_shape()] {
    return Packed{assemble(registry, "fp8_f32", shape, [&](int64_t row, uint8_t* out, uint8_t* blocks) {
      copy_stored(codes, out, shape.cols, row * shape.cols);
      for (int64_t column = 0; column < shape.cols; column += 32, blocks += 32 + sizeof(float)) {
        const float scale = scales.at(row, column);
        std::memcpy(blocks, &scale, sizeof scale);
      }
    })};
  };
}

// Both FP4 formats have blocks of a scale's byte and then the codes.
host::OwnedWeights assemble_fp4(const Registry& registry, const char* format, host::WeightShape shape,
                                const checkpoint::Tensor& codes, const checkpoint::Tensor& scales) {
  const int64_t groups = scales.shape.back();
  const int64_t block_bytes = 1 + shape.cols / groups / 2;
  return assemble(registry, format, shape, [&](int64_t row, uint8_t* out, uint8_t* blocks) {
    unpack_nibbles(codes, row * shape.cols / 2, shape.cols, out);
    for (int64_t group = 0; group < groups; ++group)
      blocks[group * block_bytes] = element<uint8_t>(scales, row * groups + group);
  });
}

}  // namespace

Entry import_fp8(const Registry& registry, const Layer& layer, const Json& settings) {
  const auto& codes = layer.take("weight", {"F8_E4M3"}, {kAnyExtent, kAnyExtent});
  const int64_t rows = codes.shape[0];
  const int64_t cols = codes.shape[1];
  require_whole_blocks(layer, cols, 32);
  const Fp8Scales scales = fp8_scales(layer, settings, rows, cols);
  Entry entry{.name = codes.name, .shape = codes.shape, .origin = "fp8"};
  const bool whole_tiles =
      (scales.tile_rows % kFp8Tile == 0 || scales.tile_rows >= rows) && scales.tile_cols % kFp8Tile == 0;
  const bool whole_rows = scales.tile_rows == 1 && scales.across == 1;
  if (cols % kFp8Tile == 0 && (whole_tiles || whole_rows)) {
    hold_as_fp8_raw(registry, codes, scales, entry);
  } else {
    hold_as_fp8_f32(registry, codes, scales, entry);
  }
  return entry;
}

Entry import_nvfp4(const Registry& registry, const Layer& layer) {
  // ModelOpt multiplies by its global scale, and compressed-tensors divides.
  const bool divides = layer.has("weight_global_scale");
  if (layer.has("pre_quant_scale")) layer.refuse("NVFP4 with AWQ's pre_quant_scale is not supported");
  const auto& codes = layer.take(divides ? "weight_packed" : "weight", {"U8"}, {kAnyExtent, kAnyExtent});
  const host::WeightShape shape{codes.shape[0], 2 * codes.shape[1]};
  require_whole_blocks(layer, shape.cols, 16);
  const auto& scales = layer.take("weight_scale", {"F8_E4M3"}, {shape.rows, shape.cols / 16});
  const auto& global = layer.take(divides ? "weight_global_scale" : "weight_scale_2", {"F32", "F16", "BF16"});
  const float factor = divides ? 1 / float_element(global, 0) : float_element(global, 0);
  if (element_count(global) != 1 || !std::isfinite(factor))
    layer.refuse("the global scale must be one finite factor");
  const PlaneShape plane{"tensor_scale", QC_F32, {1}};
  return {.name = layer.prefix() + "weight",
          .shape = {shape.rows, shape.cols},
          .origin = divides ? "compressed-tensors" : "modelopt",
          .format = "nvfp4",
          .planes = {plane},
          .read = [=, &codes, &scales] {
            host::OwnedWeights weights = assemble_fp4(registry, "nvfp4", shape, codes, scales);
            weights.set_planes({new_plane(registry, plane)});
            weights.planes()[0].tensor.write(std::span(&factor, 1));
            return Packed{weights};
          }};
}

Entry import_mxfp4(const Registry& registry, const Layer& layer) {
  const auto& codes = layer.take("blocks", {"U8"}, {kAnyExtent, kAnyExtent, kAnyExtent, 16});
  const auto& scales = layer.take("scales", {"U8", "F8_E8M0"}, {codes.shape.begin(), codes.shape.end() - 1});
  const host::WeightShape shape{codes.shape[1], 32 * codes.shape[2], codes.shape[0]};
  // Under Hugging Face's names, NAME_blocks, the dense tensor is [E, K, N].
  const bool transposed = layer.prefix().ends_with('_');
  return {
      .name = layer.prefix().substr(0, layer.prefix().size() - 1),
      .shape = transposed ? Shape{shape.experts, shape.cols, shape.rows}
                          : Shape{shape.experts, shape.rows, shape.cols},
      .origin = "mxfp4",
      .transposed = transposed,
      .format = "mxfp4",
      .read = [=, &codes, &scales] { return Packed{assemble_fp4(registry, "mxfp4", shape, codes, scales)}; }};
}

}  // namespace qc::model
