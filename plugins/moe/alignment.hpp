// moe_align and moe_lora_align. A span is one expert of one adapter, and one more span finishes the adapter's
// lists. Each counts all assignments for itself, so none waits for another.
#pragma once

#include "routing.hpp"

namespace qc::moe {

template <bool ByAdapter>
struct Align {
  static constexpr int threads = 512;
  struct Shared {
    uint32_t counts[Route::most_experts];
  };

  int32_t k, assignments, experts, block, capacity;
  int32_t adapters = 1;
  View ids, sorted, block_expert, padded_total, offsets, inverse, token_lora, lora_ids, enabled;
  Faults faults;

  explicit Align(Arguments& in)
      : k(in.extent("k")),
        assignments(Arguments::checked_extent("T * k", int64_t{in.extent("T")} * k)),
        experts(in.extent("E")),
        block(in.extent("block")),
        capacity(Arguments::checked_extent(
            "the padded rows", round_up<int64_t>(assignments + int64_t{experts} * (block - 1), block))),
        ids(in.view("ids")),
        sorted(in.matrix("sorted")),
        block_expert(in.matrix("block_expert")),
        padded_total(in.view("padded_total")),
        faults(in.faults()) {
    if constexpr (ByAdapter) {
      adapters = in.extent("L");
      token_lora = in.view("token_lora");
      lora_ids = in.view("lora_ids");
      enabled = in.view("enabled");
    } else {
      offsets = in.view("offsets");
      inverse = in.view("inverse");
    }
  }

  [[nodiscard]] int64_t count() const { return int64_t{adapters} * (experts + 1); }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span, Shared& shared) const {
    const TokenPart at(span, experts + 1);
    const auto adapter = static_cast<int>(at.token);
    const int expert = at.part;
    const bool serves = !ByAdapter || is_active(team, adapter);
    const int32_t* const all_ids = &ids.at<int32_t>();
    // `experts` for an assignment that has none.
    const auto expert_of = [&](int assignment) {
      if (ByAdapter && !(serves && token_lora.at<int32_t>(assignment / k) == adapter)) return experts;
      return static_cast<int>(smaller<uint32_t>(all_ids[assignment], experts));
    };
    team.for_each(expert, [&](int e) { shared.counts[e] = 0; });
    team.sync();
    const Run run = team.own_run(assignments);
    int own = 0, all = 0;
    for (int assignment = run.first; assignment < run.end; ++assignment) {
      const int e = expert_of(assignment);
      if (e < expert) team.add_to(shared.counts[e], 1);
      own += e == expert ? 1 : 0;
    }
    int place = team.sum_before(own, all);
    int start = 0;
    team.for_each(expert, [&](int e) { start += round_up(static_cast<int>(shared.counts[e]), block); });
    start = team_sum(team, start);

    const bool is_last = expert == experts;
    for (int assignment = run.first; own > 0; ++assignment) {
      if (expert_of(assignment) != expert) continue;
      --own;
      if (inverse.present()) inverse.at<int32_t>(assignment) = is_last ? -1 : start + place;
      if (!is_last) sorted.at<int32_t>(adapter, start + place++) = assignment;
      if (is_last)
        faults.check(all_ids[assignment] < experts, QC_FAULT_INDEX, "ids", assignment / k,
                     all_ids[assignment]);
    }
    const int used = is_last ? 0 : all;
    const int rows = is_last ? capacity - start : round_up(all, block);
    team.for_each(rows - used, [&](int i) { sorted.at<int32_t>(adapter, start + used + i) = assignments; });
    team.for_each(rows / block, [&](int i) {
      block_expert.at<int32_t>(adapter, start / block + i) = is_last ? -1 : expert;
    });
    if (team.leads() && offsets.present()) offsets.at<int32_t>(expert) = start;
    if (team.leads() && is_last && padded_total.present()) padded_total.at<int32_t>(adapter) = start;
  }

 private:
  template <class Team>
  QC_HD bool is_active(const Team& team, int adapter) const {
    int listed = 0;
    team.for_each(adapters, [&](int i) {
      listed += faults.check_used(lora_ids.at<int32_t>(i), adapters, "lora_ids", i) &&
                        lora_ids.at<int32_t>(i) == adapter
                    ? 1
                    : 0;
    });
    if (adapter == 0 && k > 0)
      team.for_each(assignments / k, [&](int token) {
        faults.check_used(token_lora.at<int32_t>(token), adapters, "token_lora", token);
      });
    return team_sum(team, listed) > 0 && enabled.at<uint8_t>(adapter) != 0;
  }
};

}  // namespace qc::moe
