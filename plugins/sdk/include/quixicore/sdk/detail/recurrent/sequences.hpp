// A ragged batch whose sequences each keep a state in a slot.
#pragma once

#include <quixicore/sdk/detail/arguments.hpp>

namespace qc::sdk::recurrent {
using detail::Arguments;
using detail::Faults;
using detail::Vector;
using detail::View;

inline constexpr float log2_e = 1.4426950409F;

struct Sequence {
  int index;
  int first = 0;    // token
  int length = -1;  // negative for one that is left alone
  int slot = 0;
  bool has_state = false;
};

struct RaggedBatch {
  View cu_seqlens, slot, has_state;
  int32_t tokens = 0;
  int32_t slots = 0;

  static RaggedBatch read(Arguments& in) {
    return {in.view("cu_seqlens"), in.view("slot"), in.view("has_state"), in.extent("T"), in.extent("slots")};
  }

  // `column` chooses among a sequence's slots.
  [[nodiscard]] QC_HD Sequence sequence(int index, int column, bool usually_has_state,
                                        const Faults& faults) const {
    const int first = cu_seqlens.at<int32_t>(index);
    const int end = cu_seqlens.at<int32_t>(index + 1);
    const int own = slot.at<int32_t>(index, column);
    const bool is_valid =
        faults.check_index(first, tokens + 1, "cu_seqlens", index) &&
        faults.check(end >= first && end <= tokens, QC_FAULT_INDEX, "cu_seqlens", index + 1, end);
    if (!is_valid || end == first || !faults.check_used(own, slots, "slot", index)) return {index};
    return {index, first, end - first, own,
            has_state.present() ? has_state.at<uint8_t>(index) != 0 : usually_has_state};
  }
};

}  // namespace qc::sdk::recurrent
