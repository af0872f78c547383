// A ragged batch whose sequences each keep a state in a slot.
#pragma once

#include <quixicore/sdk/detail/batch.hpp>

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

struct RaggedBatch : detail::Batch {
  View slot, has_state;
  int32_t slots = 0;

  static RaggedBatch read(Arguments& in) {
    return {{in.extent("B"), in.extent("T"), in.view("cu_seqlens")},
            in.view("slot"),
            in.view("has_state"),
            in.extent("slots")};
  }

  // `column` chooses among a sequence's slots.
  [[nodiscard]] QC_HD Sequence sequence(int index, int column, bool usually_has_state,
                                        const Faults& faults) const {
    const detail::TokenRun own_tokens = run(index, faults, "cu_seqlens");
    const int own_slot = slot.at<int32_t>(index, column);
    if (own_tokens.count == 0 || !faults.check_used(own_slot, slots, "slot", index)) return {index};
    return {index, own_tokens.first, own_tokens.count, own_slot,
            has_state.present() ? has_state.at<uint8_t>(index) != 0 : usually_has_state};
  }
};

}  // namespace qc::sdk::recurrent
