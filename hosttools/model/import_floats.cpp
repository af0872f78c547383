// FP8, NVFP4 and MXFP4 checkpoints.
#include <cmath>

#include "model/roles.hpp"
#include "model/schemes.hpp"

namespace qc::model {
namespace {

constexpr int64_t kFp8Tile = 128;

// One scale for each tile of each matrix. Rows and columns count as the file stores them.
struct Fp8Scales {
  const checkpoint::Tensor* values;
  int64_t tile_rows;
  int64_t tile_cols;
  int64_t across;
  int64_t per_expert;  // 0 when the experts share them
};

// Here rows and columns are N and K, however the file stores them.
struct Fp8Weights {
  const checkpoint::Tensor* codes;
  Fp8Scales scales;
  host::WeightShape shape;
  bool transposed;

  [[nodiscard]] int64_t tile_rows() const { return transposed ? scales.tile_cols : scales.tile_rows; }
  [[nodiscard]] int64_t tile_cols() const { return transposed ? scales.tile_rows : scales.tile_cols; }

  [[nodiscard]] float scale(int64_t expert, int64_t row, int64_t column) const {
    if (transposed) std::swap(row, column);
    return float_element(*scales.values, expert * scales.per_expert + row / scales.tile_rows * scales.across +
                                             column / scales.tile_cols);
  }

  // Rows count on through the experts.
  void read_row(int64_t row, uint8_t* out) const {
    if (!transposed) return copy_stored(*codes, out, shape.cols, row * shape.cols);
    const int64_t first = row / shape.rows * shape.rows * shape.cols + row % shape.rows;
    for (int64_t column = 0; column < shape.cols; ++column)
      out[column] = element<uint8_t>(*codes, first + column * shape.rows);
  }
};

std::pair<int64_t, int64_t> stated_tile(const Json& settings) {
  const Json* tile = &member_of(settings, "weight_block_size");
  for (const Json& group : member_of(settings, "config_groups")) {
    if (tile->is_null()) tile = &member_of(member_of(group, "weights"), "block_structure");
  }
  if (!tile->is_array() || tile->size() != 2 || !std::all_of(tile->begin(), tile->end(), is_extent))
    return {kFp8Tile, kFp8Tile};
  return {tile->at(0), tile->at(1)};
}

Fp8Scales fp8_scales(const Layer& layer, const std::string& suffix, const Json& settings,
                     const Shape& codes) {
  // Despite its name, weight_scale_inv multiplies too.
  const auto& values = layer.take(suffix, {"F32", "F16", "BF16", "F8_E8M0"});
  for (int64_t i = 0; i < element_count(values); ++i) {
    if (!std::isfinite(float_element(values, i)))
      layer.refuse("scale " + std::to_string(i) + " is not finite");
  }
  const bool stacked = codes.size() == 3;
  const int64_t rows = codes[codes.size() - 2];
  const int64_t cols = codes.back();
  if (element_count(values) == 1) return {&values, rows, cols, 1, 0};
  const Shape own(values.shape.begin() + (stacked ? 1 : 0), values.shape.end());
  auto [tile_rows, tile_cols] = stated_tile(settings);
  Shape wanted{ceil_div(rows, tile_rows), ceil_div(cols, tile_cols)};
  if (own == Shape{rows} || (stacked && (own.empty() || own == Shape{1} || own == Shape{1, 1}))) {
    tile_rows = own == Shape{rows} ? 1 : rows, tile_cols = cols, wanted = own;
  } else if (own != wanted && own.size() == 2 && own[0] == rows && cols % own[1] == 0) {
    tile_rows = 1, tile_cols = cols / own[1], wanted = own;
  } else if (stacked && own == Shape{1, cols}) {
    tile_rows = rows, tile_cols = 1, wanted = own;
  }
  if (stacked) wanted.insert(wanted.begin(), codes[0]);
  const int64_t across = ceil_div(cols, tile_cols);
  return {&layer.take(suffix, {}, wanted), tile_rows, tile_cols, across, ceil_div(rows, tile_rows) * across};
}

// The codes stay bare, and the scales go into whichever plane has their shape.
void hold_as_fp8_raw(const Fp8Weights& source, Entry& entry) {
  const host::WeightShape shape = source.shape;
  const bool by_row = source.tile_rows() == 1 && shape.rows > 1;
  entry.format = "fp8_raw";
  entry.planes = {{"tile_scale", QC_F32, {ceil_div(shape.rows, kFp8Tile), shape.cols / kFp8Tile}}};
  if (by_row) entry.planes.push_back({"row_scale", QC_F32, {shape.rows}});
  for (PlaneShape& plane : entry.planes) {
    if (shape.experts > 1) plane.shape.insert(plane.shape.begin(), shape.experts);
  }
  entry.make_rows = [source](int64_t first, int64_t count, uint8_t* to) {
    for (int64_t i = 0; i < count; ++i) source.read_row(first + i, to + i * source.shape.cols);
  };
  entry.read_plane = [=](size_t plane) {
    const bool of_rows = plane == 1;
    std::vector<float> scales;
    for (int64_t expert = 0; expert < shape.experts; ++expert) {
      for (int64_t row = 0; row < shape.rows; row += of_rows ? 1 : kFp8Tile) {
        for (int64_t column = 0; column < shape.cols; column += of_rows ? shape.cols : kFp8Tile)
          scales.push_back(by_row == of_rows ? source.scale(expert, row, column) : 1);
      }
    }
    return host::encode(scales, QC_F32);
  };
}

void hold_as_fp8_f32(const Registry& registry, const Fp8Weights& source, Entry& entry) {
  const host::WeightShape shape = source.shape;
  entry.format = "fp8_f32";
  entry.make_rows =
      assemble(registry, entry.format, shape.cols, [=](int64_t row, uint8_t* out, uint8_t* blocks) {
        source.read_row(row, out);
        for (int64_t column = 0; column < shape.cols; column += 32, blocks += 32 + sizeof(float)) {
          const float scale = source.scale(row / shape.rows, row % shape.rows, column);
          std::memcpy(blocks, &scale, sizeof scale);
        }
      });
}

// Both FP4 formats have blocks of a scale's byte and then the codes.
RowMaker assemble_fp4(const Registry& registry, const char* format, int64_t cols,
                      const checkpoint::Tensor& codes, const checkpoint::Tensor& scales) {
  const int64_t groups = scales.shape.back();
  const int64_t block_bytes = 1 + cols / groups / 2;
  return assemble(registry, format, cols, [=, &codes, &scales](int64_t row, uint8_t* out, uint8_t* blocks) {
    unpack_nibbles(codes, row * cols / 2, cols, out);
    for (int64_t group = 0; group < groups; ++group)
      blocks[group * block_bytes] = element<uint8_t>(scales, row * groups + group);
  });
}

}  // namespace

Entry import_fp8(const Registry& registry, const Layer& layer, const std::string& codes_suffix,
                 const std::string& scale_suffix, const Config& config) {
  const bool stacked = layer.take(codes_suffix, {"F8_E4M3"}).shape.size() == 3;
  const auto& codes = layer.take(codes_suffix, {}, Shape(stacked ? 3 : 2, kAnyExtent));
  Entry entry{.name = codes.name, .shape = codes.shape, .origin = "fp8"};
  entry.transposed = is_stored_transposed(config.model, entry);
  const host::WeightShape shape = entry.weight_shape();
  require_whole_blocks(layer, shape.cols, 32);
  const Fp8Weights weights{&codes, fp8_scales(layer, scale_suffix, config.quantization, codes.shape), shape,
                           entry.transposed};
  if (weights.tile_cols() % 32 != 0)
    layer.refuse("FP8 with a scale for every " + std::to_string(weights.tile_cols()) +
                 " columns is not supported; it must be a multiple of 32");
  const bool whole_tiles = (weights.tile_rows() % kFp8Tile == 0 || weights.tile_rows() >= shape.rows) &&
                           weights.tile_cols() % kFp8Tile == 0;
  const bool whole_rows = weights.tile_rows() == 1 && weights.tile_cols() >= shape.cols;
  if (shape.cols % kFp8Tile == 0 && (whole_tiles || whole_rows)) {
    hold_as_fp8_raw(weights, entry);
  } else {
    hold_as_fp8_f32(registry, weights, entry);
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
  return {.name = layer.prefix() + "weight",
          .shape = {shape.rows, shape.cols},
          .origin = divides ? "compressed-tensors" : "modelopt",
          .format = "nvfp4",
          .planes = {{"tensor_scale", QC_F32, {1}}},
          .make_rows = assemble_fp4(registry, "nvfp4", shape.cols, codes, scales),
          .read_plane = [factor](size_t /*plane*/) {
            return host::encode({&factor, 1}, QC_F32);
          }};
}

Entry import_mxfp4(const Registry& registry, const Layer& layer) {
  const auto& codes = layer.take("blocks", {"U8"}, {kAnyExtent, kAnyExtent, kAnyExtent, 16});
  const auto& scales = layer.take("scales", {"U8", "F8_E8M0"}, {codes.shape.begin(), codes.shape.end() - 1});
  const host::WeightShape shape{codes.shape[1], 32 * codes.shape[2], codes.shape[0]};
  // Under Hugging Face's names, NAME_blocks, the dense tensor is [E, K, N].
  const bool transposed = layer.prefix().ends_with('_');
  return {.name = layer.prefix().substr(0, layer.prefix().size() - 1),
          .shape = transposed ? Shape{shape.experts, shape.cols, shape.rows}
                              : Shape{shape.experts, shape.rows, shape.cols},
          .origin = "mxfp4",
          .transposed = transposed,
          .format = "mxfp4",
          .make_rows = assemble_fp4(registry, "mxfp4", shape.cols, codes, scales)};
}

}  // namespace qc::model
