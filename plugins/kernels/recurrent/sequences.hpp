// A ragged batch whose sequences each keep a state in a slot.
#pragma once

#include <kernels/common/batch.hpp>

namespace qc::kernels::recurrent {

inline constexpr float log2_e = 1.4426950409F;

struct Sequence {
  int index;
  int first = 0;    // token
  int length = -1;  // negative for one that is left alone
  int slot = 0;
  bool has_state = false;
  int spoilt_tokens = 0;  // Their outputs become NaN.

  // After a fault. Its state stays as it is.
  [[nodiscard]] QC_HD Sequence spoilt() const { return {index, first, -1, 0, false, length}; }
};

struct RaggedBatch : Batch {
  View slot, has_state;
  int32_t slots = 0;

  static RaggedBatch read(Arguments& in) {
    return {{in.extent("B"), in.extent("T"), in.view("cu_seqlens")},
            in.view("slot"),
            in.view("has_state"),
            in.extent("slots")};
  }

  // `column` chooses among a sequence's slots.
  [[nodiscard]] QC_HD Sequence sequence(TokenRun own_tokens, int index, int column, bool usually_has_state,
                                        const Faults& faults) const {
    const int own_slot = slot.at<int32_t>(index, column);
    if (own_tokens.count == 0 || own_slot < 0) return {index};
    const Sequence found{index, own_tokens.first, own_tokens.count, own_slot,
                         has_state.present() ? has_state.at<uint8_t>(index) != 0 : usually_has_state};
    return faults.check_index(own_slot, slots, "slot", index) ? found : found.spoilt();
  }

  // Calls put(token of the batch, value) for a sequence's spoilt tokens, and for its share of the stray ones.
  template <class Put>
  QC_HD void mark_outputs(const CheckedBatch& checked, const Sequence& of, Put put) const {
    checked.for_each_stray(of.index, count, [&](int token) { put(token, checked.stray_value()); });
    QC_ROLLED
    for (int token = 0; token < of.spoilt_tokens; ++token) put(of.first + token, NAN);
  }
};

}  // namespace qc::kernels::recurrent
