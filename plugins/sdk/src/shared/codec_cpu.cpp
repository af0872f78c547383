// quantize, dequantize, prepare and unprepare on the CPU.
#include <quixicore/sdk/cpu.hpp>

#include <atomic>

#include "codec_arguments.hpp"

namespace qc::sdk::detail {
namespace {

template <class Body>
void for_each_row(int64_t experts, int64_t rows, const Body& body) {
  parallel_for(experts * rows, [&](int64_t index) { body(index / rows, index % rows); });
}

// Threads find faults in any order, so the first one is looked for afresh.
std::string first_fault(const Encoding& job) {
  const WeightsInfo& shape = job.packed.info;
  for (int64_t column = 0; job.importance != nullptr && column < shape.cols; ++column) {
    if (is_valid_importance(job.importance[column])) continue;
    return "importance is " + std::to_string(job.importance[column]) + " at column " +
           std::to_string(column) + "; it must be finite and not negative";
  }
  for (int64_t index = 0; index < job.packed.experts * shape.rows; ++index) {
    const int64_t expert = index / shape.rows;
    const int64_t row = index % shape.rows;
    for (int64_t column = 0; column < shape.cols; ++column) {
      const float value = load_float(job.dense.row(expert, row), job.dense.dtype, column);
      if (is_finite(value)) continue;
      return std::string("dense holds ") + (std::isnan(value) ? "NaN" : "infinity") + " at " +
             (job.packed.experts > 1 ? "expert " + std::to_string(expert) + ", " : "") + "row " +
             std::to_string(row) + ", column " + std::to_string(column) +
             "; only finite weights can be encoded";
    }
  }
  return "the input changed while it was being encoded";
}

struct Quantize : EncodingArguments {
  explicit Quantize(const Planning& planning) : EncodingArguments(planning) {}

  void run(const Call& call) const override {
    const FormatCode& format = format_code();
    const Encoding encoding = job(call);
    const PackedWeights& w = encoding.packed;
    std::atomic<bool> failed = false;
    for_each_row(w.experts, w.info.rows, [&](int64_t expert, int64_t row) {
      if (!failed.load(std::memory_order_relaxed) && !format.encode_row(encoding, expert, row)) failed = true;
    });
    if (failed) fail_on_data(call, QC_FAULT_VALUE, first_fault(encoding));
    if (format.encode_region != nullptr) {
      for_each_row(w.experts, format.regions(w.info.rows, w.info.cols),
                   [&](int64_t expert, int64_t region) { format.encode_region(encoding, expert, region); });
    }
  }
};

struct Dequantize : DenseArguments {
  explicit Dequantize(const Planning& planning) : DenseArguments(planning) {}

  void run(const Call& call) const override {
    const PackedWeights w = packed(call);
    const DenseWeights out = dense(call);
    for_each_row(w.experts, w.info.rows, [&](int64_t expert, int64_t row) {
      constexpr int64_t chunk = 256;
      float values[chunk];
      void* to = out.row(expert, row);
      for (int64_t column = 0; column < w.info.cols; column += chunk) {
        const auto count = static_cast<int>(smaller(chunk, w.info.cols - column));
        format_code().decode(w, expert, row, column, count, values);
        for (int i = 0; i < count; ++i) store_float(to, out.dtype, column + i, values[i]);
      }
    });
  }
};

struct Prepare : RearrangingArguments {
  explicit Prepare(const Planning& planning) : RearrangingArguments(planning) {}

  void run(const Call& call) const override {
    const FormatCode& format = format_code();
    const Rearranging rows = job(call);
    for_each_row(rows.canonical.experts, rows.tiles_down(), [&](int64_t expert, int64_t tile) {
      for (int64_t column = 0; column < rows.canonical.info.cols; column += format.geometry.unit_length) {
        format.prepare_tile(rows, expert, tile * tile_rows, column);
      }
    });
  }
};

struct Unprepare : RearrangingArguments {
  explicit Unprepare(const Planning& planning) : RearrangingArguments(planning) {}

  void run(const Call& call) const override {
    const Rearranging rows = job(call);
    for_each_row(rows.canonical.experts, rows.canonical.info.rows,
                 [&](int64_t expert, int64_t row) { format_code().unprepare_row(rows, expert, row); });
  }
};

}  // namespace

void add_cpu_codec(Plugin& plugin) {
  const FormatCode& format = format_code();
  if (format.encode_row != nullptr) plugin.add<Quantize>("quantize", QC_CPU, format.name);
  plugin.add<Dequantize>("dequantize", QC_CPU, format.name);
  plugin.add<Prepare>("prepare", QC_CPU, format.name);
  plugin.add<Unprepare>("unprepare", QC_CPU, format.name);
}

}  // namespace qc::sdk::detail
