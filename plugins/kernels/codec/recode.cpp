// recode on the CPU: rounding with error feedback, for a run of columns.
#include <quixicore/sdk/cpu.hpp>

#include <algorithm>
#include <atomic>

#include <kernels/codec/arguments.hpp>
#include <kernels/format/operations.hpp>

namespace qc::kernels {
namespace {

bool all_finite(const float* values, int64_t count) {
  int faults = 0;
  for (int64_t i = 0; i < count; ++i) faults += is_finite(values[i]) ? 0 : 1;
  return faults == 0;
}

// What all rows share.
struct Columns {
  const int32_t* order;
  const float* importance;
  const float* feedback;
  int64_t count;

  // `values` start as the wanted ones.
  void recode_row(const PackedWeights& w, int64_t row, const float* reference, float* values) const {
    const FormatCode& format = format_code();
    const int together = format.recoded_together;
    for (int64_t first = 0; first < count; first += together) {
      format.recode(w, row, order[first] - order[first] % together, importance + first, values + first);
      for (int64_t i = first; i < first + together; ++i) {
        const float error = reference[i] - values[i];
        if (error == 0) continue;
        for (int64_t later = first + together; later < count; ++later)
          values[later] += error * feedback[i * count + later];
      }
    }
  }
};

class Recode : public Kernel {
 public:
  explicit Recode(const Planning& planning)
      : w_(planning.slot("w")),
        columns_(planning.slot("columns")),
        wanted_(planning.slot("wanted")),
        reference_(planning.slot("reference")),
        feedback_(planning.slot("feedback")),
        importance_(planning.slot("importance")),
        rounded_(planning.slot("rounded")) {}

  void run(const Call& call) const override {
    const PackedWeights w = packed_weights(*call.weights(w_));
    const int64_t count = call.tensor(columns_)->shape[0];
    const Columns columns{call.data<const int32_t>(columns_), call.data<const float>(importance_),
                          call.data<const float>(feedback_), count};
    const bool in_range = std::all_of(columns.order, columns.order + count,
                                      [&](int32_t column) { return column >= 0 && column < w.info.cols; });
    const bool usable = in_range && all_finite(columns.feedback, count * count) &&
                        std::all_of(columns.importance, columns.importance + count, is_valid_importance);
    const auto* all_wanted = call.data<const float>(wanted_);
    const auto* all_references = call.data<const float>(reference_);
    auto* all_rounded = call.data<float>(rounded_);
    std::atomic<bool> whole = true;
    parallel_for(w.info.rows, [&](int64_t row) {
      const float* wanted = all_wanted + row * count;
      const float* reference = all_references + row * count;
      float* rounded = all_rounded + row * count;
      if (usable && all_finite(wanted, count) && all_finite(reference, count)) {
        std::copy_n(wanted, count, rounded);
        return columns.recode_row(w, row, reference, rounded);
      }
      std::fill_n(rounded, count, NAN);
      whole = false;
    });
    if (!in_range)
      fail_on_data(call, QC_FAULT_INDEX, "columns must be from 0 to " + std::to_string(w.info.cols - 1));
    if (!whole) fail_on_data(call, QC_FAULT_VALUE, "a value is not finite, or an importance is negative");
  }

 private:
  Slot w_, columns_, wanted_, reference_, feedback_, importance_, rounded_;
};

}  // namespace

void add_cpu_recode(Plugin& plugin, const char* operation) {
  add_for_format<Recode>(plugin, operation, QC_CPU);
}

}  // namespace qc::kernels
