// quantize, put_codes, dequantize, quantized_embedding, prepare and unprepare on the CPU.
#include <quixicore/sdk/cpu.hpp>

#include <algorithm>
#include <atomic>

#include <kernels/codec/arguments.hpp>
#include <kernels/format/operations.hpp>

namespace qc::kernels {
namespace {

template <class Body>
void for_each_row(int64_t experts, int64_t rows, const Body& body) {
  parallel_for(experts * rows, [&](int64_t index) { body(index / rows, index % rows); });
}

template <class Body>
void for_each_block_row(const PackedWeights& w, const Body& body) {
  const int block_rows = format_code().geometry.block_rows;
  for_each_row(w.experts, w.info.rows / block_rows,
               [&](int64_t expert, int64_t index) { body(expert, index * block_rows); });
}

// Calls body(column, weight) along a row.
template <class Body>
void for_each_weight(const PackedWeights& w, int64_t expert, int64_t row, const Body& body) {
  constexpr int64_t chunk = 256;
  float values[chunk];
  for (int64_t column = 0; column < w.info.cols; column += chunk) {
    const auto count = static_cast<int>(smaller(chunk, w.info.cols - column));
    format_code().decode(w, expert, row, column, count, values);
    for (int i = 0; i < count; ++i) body(column + i, values[i]);
  }
}

void set_tensor_scales(const Encoding& job) {
  const WeightsInfo& shape = job.packed.info;
  for (int64_t expert = 0; expert < job.packed.experts; ++expert) {
    const DenseMatrix matrix = job.dense.matrix(expert);
    std::atomic<uint32_t> largest = 0;
    parallel_for(shape.rows, [&](int64_t row) {
      uint32_t own = 0;
      for (int64_t i = 0; i < shape.cols; ++i) own = larger(own, finite_magnitude(matrix.at(row, i)));
      for (uint32_t known = largest; known < own && !largest.compare_exchange_weak(known, own);) {
      }
    });
    put_tensor_scale(job, expert, largest, format_code().largest_unscaled);
  }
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
    if (format.largest_unscaled != 0 && w.info.tensor_scale != 0) set_tensor_scales(encoding);
    std::atomic<Encoded> worst = Encoded::whole;
    for_each_block_row(w, [&](int64_t expert, int64_t row) {
      if (const Encoded outcome = format.encode_row(encoding, expert, row); outcome != Encoded::whole)
        worst = outcome;
    });
    if (worst == Encoded::overrun)
      throw Error(QC_RUNTIME_ERROR, "the encoder overruns its block of " +
                                        std::to_string(format.geometry.block_bytes) + " bytes");
    if (format.encode_region != nullptr) {
      for_each_row(w.experts, format.regions(w.info.rows, w.info.cols),
                   [&](int64_t expert, int64_t region) { format.encode_region(encoding, expert, region); });
    }
    if (worst == Encoded::invalid_input) fail_on_data(call, QC_FAULT_VALUE, first_fault(encoding));
  }
};

class PutCodes : public Kernel {
 public:
  explicit PutCodes(const Planning& planning) : codes_(planning.slot("codes")), w_(planning.slot("w")) {}

  void run(const Call& call) const override {
    const FormatCode& format = format_code();
    const PackedWeights w = packed_weights(*call.weights(w_));
    const auto* codes = call.data<const uint8_t>(codes_);
    const int64_t count = w.info.rows * w.info.cols;
    const auto* wide =
        std::find_if(codes, codes + count, [&](uint8_t code) { return code >> format.code_bits != 0; });
    if (const int64_t at = wide - codes; at != count) {
      fail_on_data(call, QC_FAULT_VALUE,
                   "the code at row " + std::to_string(at / w.info.cols) + ", column " +
                       std::to_string(at % w.info.cols) + " is " + std::to_string(*wide) +
                       ", but must be below " + std::to_string(1 << format.code_bits));
    }
    auto* blocks = static_cast<uint8_t*>(call.weights(w_)->data);
    parallel_for(w.info.rows, [&](int64_t row) {
      for (int64_t column = 0; column < w.info.cols; column += format.geometry.block_length) {
        format.put_codes(codes + row * w.info.cols + column,
                         blocks + format.geometry.block_offset(row, column, w.info.cols));
      }
    });
  }

 private:
  Slot codes_, w_;
};

struct Dequantize : DenseArguments {
  explicit Dequantize(const Planning& planning) : DenseArguments(planning) {}

  void run(const Call& call) const override {
    const PackedWeights w = packed(call);
    const DenseWeights out = dense(call);
    for_each_row(w.experts, w.info.rows, [&](int64_t expert, int64_t row) {
      void* to = out.row(expert, row);
      for_each_weight(w, expert, row,
                      [&](int64_t column, float weight) { store_float(to, out.dtype, column, weight); });
    });
  }
};

struct LookUp : LookupArguments {
  explicit LookUp(const Planning& planning) : LookupArguments(planning) {}

  void run(const Call& call) const override {
    const Lookup lookup = job(call);
    parallel_for(lookup.id_count, [&](int64_t token) {
      const auto put = [&](int64_t column, float weight) {
        store_float(lookup.out.row(0, token), lookup.out.dtype, column, lookup.finish(token, column, weight));
      };
      if (lookup.has_row(token)) return for_each_weight(lookup.table, 0, lookup.ids[token], put);
      for (int64_t column = 0; column < lookup.table.info.cols; ++column) put(column, 0);
    });
  }
};

struct Prepare : RearrangingArguments {
  explicit Prepare(const Planning& planning) : RearrangingArguments(planning) {}

  void run(const Call& call) const override {
    const FormatCode& format = format_code();
    const Rearranging rows = job(call);
    const RowMeasuring scales = int8_scales(rows);
    for_each_row(rows.canonical.experts, rows.tiles_down(), [&](int64_t expert, int64_t tile) {
      for (int64_t column = 0; column < rows.canonical.info.cols; column += format.geometry.k_block_cols) {
        format.prepare_tile(rows, expert, tile * tile_rows, column);
      }
      if (format.geometry.int8_scale_bytes == 0) return;
      const int64_t top = rows.row_begin + tile * tile_rows;
      for (int64_t row = top; row < top + tile_rows; ++row)
        scales.scale(expert, row) = row < scales.w.info.rows ? format.int8_scale(scales.w, expert, row) : 1;
    });
  }
};

struct Unprepare : RearrangingArguments {
  explicit Unprepare(const Planning& planning) : RearrangingArguments(planning) {}

  void run(const Call& call) const override {
    const Rearranging rows = job(call);
    for_each_block_row(rows.canonical,
                       [&](int64_t expert, int64_t row) { format_code().unprepare_row(rows, expert, row); });
  }
};

}  // namespace

void add_cpu_quantize(Plugin& plugin, const char* operation) {
  if (format_code().encode_row != nullptr) add_for_format<Quantize>(plugin, operation, QC_CPU);
}
void add_cpu_put_codes(Plugin& plugin, const char* operation) {
  if (format_code().put_codes != nullptr) add_for_format<PutCodes>(plugin, operation, QC_CPU);
}
void add_cpu_dequantize(Plugin& plugin, const char* operation) {
  add_for_format<Dequantize>(plugin, operation, QC_CPU);
}
void add_cpu_look_up(Plugin& plugin, const char* operation) {
  add_for_format<LookUp>(plugin, operation, QC_CPU);
}
void add_cpu_prepare(Plugin& plugin, const char* operation) {
  add_for_format<Prepare>(plugin, operation, QC_CPU);
}
void add_cpu_unprepare(Plugin& plugin, const char* operation) {
  add_for_format<Unprepare>(plugin, operation, QC_CPU);
}

}  // namespace qc::kernels
