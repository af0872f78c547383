// Launches the codec operations and quantized_embedding. The kernels are in ../format/codec.cu.
#include <quixicore/sdk/cuda/launch.hpp>

#include "codec_arguments.hpp"

namespace qc::sdk::detail {
namespace {

int64_t block_count(const PackedWeights& w) {
  return w.experts * format_code().geometry.blocks(w.info.rows, w.info.cols);
}

struct Quantize : EncodingArguments {
  explicit Quantize(const Planning& planning)
      : EncodingArguments(planning), encode(planning, codec_kernels().encode) {
    if (format_code().encode_region != nullptr)
      encode_region = GpuFunction(planning, codec_kernels().encode_region);
    if (format_code().largest_unscaled != 0)
      set_tensor_scales = GpuFunction(planning, codec_kernels().set_tensor_scales);
  }

  void run(const Call& call) const override {
    const Encoding encoding = job(call);
    const PackedWeights& w = encoding.packed;
    if (format_code().largest_unscaled != 0 && w.info.tensor_scale != 0)
      set_tensor_scales.launch(call, {dim3(w.experts), 1024}, encoding);
    encode.launch(call, grid_for(block_count(w), encode_threads), encoding, call.launch().status);
    if (format_code().encode_region != nullptr) {
      const int64_t regions = format_code().regions(w.info.rows, w.info.cols);
      encode_region.launch(call, grid_for(w.experts * regions, encode_threads), encoding, regions);
    }
  }

  GpuFunction encode, encode_region, set_tensor_scales;
};

struct Dequantize : DenseArguments {
  explicit Dequantize(const Planning& planning)
      : DenseArguments(planning),
        canonical(planning, codec_kernels().decode_canonical),
        prepared(planning, codec_kernels().decode_prepared) {}

  void run(const Call& call) const override {
    const PackedWeights w = packed(call);
    const int64_t pieces =
        w.prepared ? ceil_div<int64_t>(w.info.rows, tile_rows) * format_code().geometry.units(w.info.cols)
                   : w.info.rows * ceil_div<int64_t>(w.info.cols, canonical_piece_length);
    (w.prepared ? prepared : canonical)
        .launch(call, grid_for(32 * w.experts * pieces, decode_threads), w, dense(call));
  }

  GpuFunction canonical, prepared;
};

struct LookUp : LookupArguments {
  explicit LookUp(const Planning& planning)
      : LookupArguments(planning), look_up(planning, codec_kernels().look_up) {}

  void run(const Call& call) const override {
    const Lookup lookup = job(call);
    Grid grid = grid_for(lookup.id_count * lookup.table.info.cols / 8, decode_threads);
    grid.dependent = true;
    look_up.launch(call, grid, lookup);
  }

  GpuFunction look_up;
};

struct Prepare : RearrangingArguments {
  explicit Prepare(const Planning& planning)
      : RearrangingArguments(planning), prepare(planning, codec_kernels().prepare) {}

  void run(const Call& call) const override {
    const Rearranging rows = job(call);
    const int64_t tiles =
        rows.canonical.experts * rows.tiles_down() * format_code().geometry.units(rows.canonical.info.cols);
    prepare.launch(call, grid_for(32 * tiles, codec_threads), rows);
  }

  GpuFunction prepare;
};

struct Unprepare : RearrangingArguments {
  explicit Unprepare(const Planning& planning)
      : RearrangingArguments(planning), unprepare(planning, codec_kernels().unprepare) {}

  void run(const Call& call) const override {
    const Rearranging rows = job(call);
    unprepare.launch(call, grid_for(block_count(rows.canonical), codec_threads), rows);
  }

  GpuFunction unprepare;
};

}  // namespace

void add_cuda_codec(Plugin& plugin) {
  const FormatCode& format = format_code();
  if (format.encode_row != nullptr) plugin.add<Quantize>("quantize", QC_CUDA, format.name);
  plugin.add<Dequantize>("dequantize", QC_CUDA, format.name);
  plugin.add<LookUp>("quantized_embedding", QC_CUDA, format.name);
  plugin.add<Prepare>("prepare", QC_CUDA, format.name);
  plugin.add<Unprepare>("unprepare", QC_CUDA, format.name);
}

}  // namespace qc::sdk::detail
