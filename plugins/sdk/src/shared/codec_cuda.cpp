// Launches quantize, dequantize, prepare and unprepare. The kernels are in ../format/codec.cu.
#include <quixicore/sdk/cuda/launch.hpp>

#include "codec_arguments.hpp"

namespace qc::sdk::detail {
namespace {

int64_t block_count(const PackedWeights& w) {
  return w.experts * w.info.rows * (w.info.cols / format_code().geometry.block_length);
}

struct Quantize : EncodingArguments {
  explicit Quantize(const Planning& planning)
      : EncodingArguments(planning), encode(planning, codec_kernels().encode) {
    if (format_code().encode_region != nullptr)
      encode_region = GpuFunction(planning, codec_kernels().encode_region);
  }

  void run(const Call& call) const override {
    const Encoding encoding = job(call);
    const PackedWeights& w = encoding.packed;
    encode.launch(call, grid_for(block_count(w), encode_threads), encoding, call.launch().status);
    if (format_code().encode_region != nullptr) {
      const int64_t regions = format_code().regions(w.info.rows, w.info.cols);
      encode_region.launch(call, grid_for(w.experts * regions, encode_threads), encoding, regions);
    }
  }

  GpuFunction encode, encode_region;
};

struct Dequantize : DenseArguments {
  explicit Dequantize(const Planning& planning)
      : DenseArguments(planning), decode(planning, codec_kernels().decode) {}

  void run(const Call& call) const override {
    const PackedWeights w = packed(call);
    if (w.info.cols > 0)
      decode.launch(call, grid_for(w.experts * w.info.rows * 32, codec_threads), w, dense(call));
  }

  GpuFunction decode;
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
  plugin.add<Prepare>("prepare", QC_CUDA, format.name);
  plugin.add<Unprepare>("unprepare", QC_CUDA, format.name);
}

}  // namespace qc::sdk::detail
