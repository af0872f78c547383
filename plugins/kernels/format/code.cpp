// A format's CPU code and its plugin's entry point.
#include QC_FORMAT_HEADER

#include <kernels/codec/recode.hpp>
#include <kernels/format/code.hpp>
#include <kernels/qgemm/dequant/int8_on_cpu.hpp>

namespace qc::kernels {
namespace {

template <class F>
FormatCode instantiate() {
  FormatCode code{};
  code.name = QC_PLUGIN_NAME;
  code.geometry = Layout<F>::geometry();
  code.decode = [](const PackedWeights& w, int64_t expert, int64_t row, int64_t column, int count,
                   float* out) {
    constexpr int run = DecodesWholeBlocks<F> ? F::block_length : 16;
    for (int i = 0; i < count; i += run) decode_run<F, run>(w, expert, row, column + i, out + i);
  };
  code.prepare_tile = [](const Rearranging& job, int64_t expert, int64_t row, int64_t column) {
    for (int lane = 0; lane < 32; ++lane) prepare_lane<F>(job, expert, row, column, lane);
  };
  code.unprepare_row = [](const Rearranging& job, int64_t expert, int64_t row) {
    for (int64_t column = 0; column < job.canonical.info.cols; column += F::block_length)
      unprepare_block<F>(job, expert, row, column);
  };
  code.int8_scale = [](const PackedWeights& w, int64_t expert, int64_t row) {
    return (w.prepared ? measure_row<F, true> : measure_row<F, false>)(w, expert, row, 0, 1)
        .scale(largest_weight_code);
  };
  code.int8_codes = [](const PackedWeights& w, int64_t expert, int64_t row, int64_t column, float inverse,
                       float* out) {
    const Place first{&w.info, expert, row, column};
    if (w.prepared)
      return int8_codes_of_block<F>(codes_at<F, true>(w, expert, row, column), first, inverse, out);
    int8_codes_of_block<F>(codes_at<F, false>(w, expert, row, column), first, inverse, out);
  };
  if constexpr (!DecodesWholeBlocks<F> && !HasLattice<F>) {
    code.code_bits = F::Codes::bits;
    code.put_codes = [](const uint8_t* codes, uint8_t* block) {
      memset(block + code_run<F>.begin, 0, code_run<F>.bytes);
      for (int i = 0; i < F::block_length; ++i) F::Codes::put(block, i, codes[i]);
    };
  }
  code.recode = recode<F>;
  code.recoded_together = recoded_together<F>;
  if constexpr (HasEncoder<F>) {
    code.encode_row = [](const Encoding& job, int64_t expert, int64_t row) {
      Encoded worst = Encoded::whole;
      for (int64_t column = 0; column < job.packed.info.cols; column += F::block_length)
        worst = larger(worst, encode_block<F>(job, expert, row, column));
      return worst;
    };
  }
  if constexpr (HasPlanes<F>) {
    code.planes = F::planes;
    code.plane_count = std::size(F::planes);
  }
  if constexpr (SetsTensorScale<F>) code.largest_unscaled = F::largest_unscaled;
  if constexpr (EncodesRegions<F>) {
    code.regions = F::regions;
    code.encode_region = encode_region<F>;
  }
  return code;
}

}  // namespace

const FormatCode& format_code() {
  static const FormatCode code = instantiate<QcPluginFormat>();
  return code;
}

}  // namespace qc::kernels

#ifndef QC_FORMAT_HAS_SOURCES
QC_PLUGIN(plugin) { qc::sdk::add_format_operations(plugin); }
#endif
