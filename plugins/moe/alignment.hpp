// moe_align and moe_lora_align. A task is one expert of one adapter, and one more task finishes the adapter's
// lists. Each counts all assignments for itself, so none waits for another.
#pragma once

#include <kernels/common/divisor.hpp>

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
  Divisor by_k{static_cast<uint32_t>(larger(k, 1))};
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

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task, Shared& shared) const {
    const TokenPart at(task, experts + 1);
    const auto adapter = static_cast<int>(at.token);
    const int expert = at.part;
    uint32_t is_spoilt = 0;
    const bool serves = !ByAdapter || is_active(cg, adapter, is_spoilt);
    // `experts` for an assignment that has none.
    const auto expert_of = [&](int assignment, int32_t id) {
      if (ByAdapter && !(serves && token_lora.at<int32_t>(assignment / k) == adapter)) return experts;
      return static_cast<int>(smaller<uint32_t>(id, experts));
    };
    cg.for_each(expert, [&](int e) { shared.counts[e] = 0; });
    cg.sync();
    int own = 0, all = 0, first_own = 0;
    for_own_ids(cg, [&](int assignment, int32_t id) {
      const int e = expert_of(assignment, id);
      if (e < expert) cg.add_to(shared.counts[e], 1);
      if (own == 0) first_own = assignment;
      own += e == expert ? 1 : 0;
    });
    int place = cg.sum_before(own, all);
    int start = 0;
    cg.for_each(expert, [&](int e) { start += round_up(static_cast<int>(shared.counts[e]), block); });
    start = sum_in_group(cg, start);

    const bool is_last = expert == experts;
    for (int assignment = first_own; own > 0; ++assignment) {
      if (expert_of(assignment, id_of(assignment)) != expert) continue;
      --own;
      const bool is_bad = is_last && !faults.check(id_of(assignment) < experts, QC_FAULT_INDEX, "ids",
                                                   assignment / k, id_of(assignment));
      is_spoilt |= is_bad ? 1 : 0;
      if (inverse.present())
        inverse.at<int32_t>(assignment) = is_bad ? invalid_index<int32_t> : is_last ? -1 : start + place;
      if (!is_last) sorted.at<int32_t>(adapter, start + place++) = assignment;
    }
    // What is left out for a fault leaves a block unused, and there the fault shows.
    int owner = expert;
    if (is_last) owner = largest_over(cg, is_spoilt) != 0 ? invalid_index<int32_t> : -1;
    const int used = is_last ? 0 : all;
    const int rows = is_last ? capacity - start : round_up(all, block);
    cg.for_each(rows - used, [&](int i) { sorted.at<int32_t>(adapter, start + used + i) = assignments; });
    cg.for_each(rows / block, [&](int i) { block_expert.at<int32_t>(adapter, start / block + i) = owner; });
    if (cg.leads() && offsets.present()) offsets.at<int32_t>(expert) = start;
    if (cg.leads() && is_last && padded_total.present()) padded_total.at<int32_t>(adapter) = start;
  }

 private:
  struct alignas(16) FourIds {
    int32_t of[4];
  };

  // A thread's ids are neighbours, so in a long list each load takes a cache line for every thread.
  template <class ThreadGroup, class Body>
  QC_HD void for_own_ids(const ThreadGroup& cg, Body body) const {
    const bool by_fours = assignments >= 8 * threads && assignments % 4 == 0 &&
                          ids.row(1).data - ids.data == int64_t{4} * k &&
                          reinterpret_cast<uintptr_t>(ids.data) % 16 == 0;
    const Run run = cg.own_run(by_fours ? assignments / 4 : assignments);
    for (int i = run.first; i < run.end && !by_fours; ++i) body(i, id_of(i));
    for (int i = run.first; i < run.end && by_fours; ++i) {
      const FourIds four = reinterpret_cast<const FourIds*>(ids.data)[i];
      QC_UNROLL
      for (int j = 0; j < 4; ++j) body(4 * i + j, four.of[j]);
    }
  }

  [[nodiscard]] QC_HD int32_t id_of(int assignment) const {
    const int token = by_k.quotient(assignment);
    return (&ids.at<int32_t>(token))[assignment - token * k];
  }

  template <class ThreadGroup>
  QC_HD bool is_active(const ThreadGroup& cg, int adapter, uint32_t& is_spoilt) const {
    const auto checked = [&](const View& list, const char* name, int i) {
      const int id = list.at<int32_t>(i);
      is_spoilt |= faults.check(id < adapters, QC_FAULT_INDEX, name, i, id) ? 0 : 1;
      return id;
    };
    int listed = 0;
    cg.for_each(adapters, [&](int i) { listed += checked(lora_ids, "lora_ids", i) == adapter ? 1 : 0; });
    if (k > 0) cg.for_each(assignments / k, [&](int token) { checked(token_lora, "token_lora", token); });
    return sum_in_group(cg, listed) > 0 && enabled.at<uint8_t>(adapter) != 0;
  }
};

}  // namespace qc::moe
