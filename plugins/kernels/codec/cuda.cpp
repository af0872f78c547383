// Launches the codec operations and quantized_embedding. The kernels are in ../format/codec.cuh.
#include <quixicore/sdk/cuda/launch.hpp>

#include <kernels/codec/arguments.hpp>
#include <kernels/format/kernels.hpp>
#include <kernels/format/operations.hpp>

namespace qc::kernels {
namespace {

int64_t block_count(const PackedWeights& w) {
  return w.experts * format_code().geometry.blocks(w.info.rows, w.info.cols);
}

struct Quantize : EncodingArguments {
  explicit Quantize(const Planning& planning)
      : EncodingArguments(planning), encode(planning, codec_kernels().encode) {
    if (format_code().encode_region != nullptr) encode_region = {planning, codec_kernels().encode_region};
    if (format_code().largest_unscaled != 0)
      set_tensor_scales = {planning, codec_kernels().set_tensor_scales};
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

  GpuKernel<Encoding, uint32_t*> encode;
  GpuKernel<Encoding, int64_t> encode_region;
  GpuKernel<Encoding> set_tensor_scales;
};

struct Dequantize : DenseArguments {
  explicit Dequantize(const Planning& planning)
      : DenseArguments(planning),
        canonical(planning, codec_kernels().decode_canonical),
        prepared(planning, codec_kernels().decode_prepared) {}

  void run(const Call& call) const override {
    const PackedWeights w = packed(call);
    const int64_t pieces =
        w.prepared ? ceil_div<int64_t>(w.info.rows, tile_rows) * format_code().geometry.k_blocks(w.info.cols)
                   : w.info.rows * ceil_div<int64_t>(w.info.cols, canonical_piece_length);
    (w.prepared ? prepared : canonical)
        .launch(call, grid_for(32 * w.experts * pieces, decode_threads), w, dense(call));
  }

  GpuKernel<PackedWeights, DenseWeights> canonical, prepared;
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

  GpuKernel<Lookup> look_up;
};

struct Prepare : RearrangingArguments {
  explicit Prepare(const Planning& planning)
      : RearrangingArguments(planning),
        prepare(planning, codec_kernels().prepare),
        measure(planning, codec_kernels().measure_rows) {}

  void run(const Call& call) const override {
    const Rearranging rows = job(call);
    const int64_t tiles = rows.canonical.experts * rows.tiles_down() *
                          format_code().geometry.k_blocks(rows.canonical.info.cols);
    prepare.launch(call, grid_for(32 * tiles, codec_threads), rows);
    if (format_code().geometry.int8_scale_bytes == 0) return;
    const RowMeasuring scales = int8_scales(rows);
    measure.launch(call, measuring_grid(scales), scales);
  }

  GpuKernel<Rearranging> prepare;
  GpuKernel<RowMeasuring> measure;
};

struct Unprepare : RearrangingArguments {
  explicit Unprepare(const Planning& planning)
      : RearrangingArguments(planning), unprepare(planning, codec_kernels().unprepare) {}

  void run(const Call& call) const override {
    const Rearranging rows = job(call);
    unprepare.launch(call, grid_for(block_count(rows.canonical), codec_threads), rows);
  }

  GpuKernel<Rearranging> unprepare;
};

}  // namespace

void add_cuda_quantize(Plugin& plugin, const char* operation) {
  if (format_code().encode_row != nullptr) add_for_format<Quantize>(plugin, operation, QC_CUDA);
}
void add_cuda_dequantize(Plugin& plugin, const char* operation) {
  add_for_format<Dequantize>(plugin, operation, QC_CUDA);
}
void add_cuda_look_up(Plugin& plugin, const char* operation) {
  add_for_format<LookUp>(plugin, operation, QC_CUDA);
}
void add_cuda_prepare(Plugin& plugin, const char* operation) {
  add_for_format<Prepare>(plugin, operation, QC_CUDA);
}
void add_cuda_unprepare(Plugin& plugin, const char* operation) {
  add_for_format<Unprepare>(plugin, operation, QC_CUDA);
}

}  // namespace qc::kernels
