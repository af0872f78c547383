// Masks that are data: a tensor that is added to the scores, and for each query the run of keys that it sees.
#pragma once

#include <kernels/attention/sequences.hpp>

namespace qc::kernels {

struct KeyRange {
  int32_t begin;
  int32_t end;  // at least begin

  [[nodiscard]] QC_HD bool holds(int key) const { return key >= begin && key < end; }
};

struct Mask {
  View values;  // [batch, query, head, key]
  View ranges;  // [batch, query, 3], as mask_ranges writes them

  struct Row {
    KeyRange keys;
    bool adds_values;
  };

  [[nodiscard]] QC_HD bool present() const { return values.present() || ranges.present(); }

  // Of that many keys. `is_early` is for a GPU kernel that has not yet waited for the previous one.
  [[nodiscard]] QC_HD Row row(int batch, int query, int keys, bool is_early = false) const {
    if (!ranges.present()) return {{0, keys}, values.present()};
    const auto* entry = reinterpret_cast<const int32_t*>(ranges.row(batch, query).data);
    const auto field = [&](int i) { return is_early ? fresh(entry + i) : entry[i]; };
    const int begin = clamped(field(0), 0, keys);
    return {{begin, clamped(field(1), begin, keys)}, values.present() && field(2) != 0};
  }
};

}  // namespace qc::kernels
