// The integer work around speculative decoding and EAGLE. A span is a request, unless a job has only one.
#pragma once

#include <quixicore/sdk/detail/attention/sequences.hpp>
#include <quixicore/sdk/detail/blocks/job.hpp>

namespace qc::sampling {
using namespace sdk;
using namespace sdk::detail;

struct Requests {
  static constexpr int threads = 128;
  using Shared = NothingShared;

  int32_t batch;
  Faults faults;

  explicit Requests(Arguments& in) : batch(in.extent("B")), faults(in.faults()) {}

  [[nodiscard]] int64_t count() const { return batch; }
};

struct AllRequests : Requests {
  using Requests::Requests;

  [[nodiscard]] static int64_t count() { return 1; }
};

struct BuildTree : Requests {
  int32_t nodes;
  View parent, first_child, next_sibling, depth;

  explicit BuildTree(Arguments& in)
      : Requests(in),
        nodes(in.extent("N")),
        parent(in.view("parent")),
        first_child(in.view("first_child")),
        next_sibling(in.view("next_sibling")),
        depth(in.view("depth")) {}

  template <class Team>
  QC_HD void run(const Team& team, int64_t request, Shared& /*shared*/) const {
    const auto parent_of = [&](int node) {
      const int given = parent.at<int32_t>(request, node);
      return faults.check_used(given, node, "parent", request) ? given : -1;
    };
    const auto next_child = [&](int of, int after) {
      for (int node = after + 1; of >= 0 && node < nodes; ++node) {
        if (parent_of(node) == of) return node;
      }
      return -1;
    };
    team.for_each(nodes, [&](int node) {
      first_child.at<int32_t>(request, node) = next_child(node, node);
      next_sibling.at<int32_t>(request, node) = next_child(parent_of(node), node);
      int steps = 0;
      for (int above = parent_of(node); above >= 0; above = parent_of(above)) ++steps;
      depth.at<int32_t>(request, node) = steps;
    });
  }
};

struct Compact : AllRequests {
  int32_t width;
  View out, accepted, seq_lens, tokens, positions, cu_out, new_seq_lens;

  explicit Compact(Arguments& in)
      : AllRequests(in),
        width(in.extent("S") + 1),
        out(in.view("out")),
        accepted(in.view("accepted")),
        seq_lens(in.view("seq_lens")),
        tokens(in.view("tokens")),
        positions(in.view("positions")),
        cu_out(in.view("cu_out")),
        new_seq_lens(in.view("new_seq_lens")) {
    Arguments::checked_extent("B * (S + 1)", int64_t{batch} * width);
  }

  template <class Team>
  QC_HD void run(const Team& team, int64_t /*span*/, Shared& /*shared*/) const {
    const auto kept = [&](int b) {
      return faults.check_index(accepted.at<int32_t>(b), width, "accepted", b) ? accepted.at<int32_t>(b) + 1
                                                                               : 0;
    };
    const Run run = team.own_run(batch);
    int own = 0, total = 0;
    for (int b = run.first; b < run.end; ++b) own += kept(b);
    int at = team.sum_before(own, total);
    for (int b = run.first; b < run.end; ++b) {
      cu_out.at<int32_t>(b) = at;
      const int length = seq_lens.at<int32_t>(b);
      const int taken = kept(b);
      for (int i = 0; i < taken; ++i, ++at) {
        tokens.at<int32_t>(at) = out.at<int32_t>(b, i);
        positions.at<int32_t>(at) = length + i;
      }
      new_seq_lens.at<int32_t>(b) = length + taken;
    }
    if (team.leads()) cu_out.at<int32_t>(batch) = total;
    team.for_each(batch * width - total,
                  [&](int i) { tokens.at<int32_t>(total + i) = positions.at<int32_t>(total + i) = -1; });
  }
};

struct NextToken : AllRequests {
  int32_t width;
  int64_t vocabulary;
  View sampled, discard, backup, counts, next;

  explicit NextToken(Arguments& in)
      : AllRequests(in),
        width(in.extent("n")),
        vocabulary(in.integer("V")),
        sampled(in.view("sampled")),
        discard(in.view("discard")),
        backup(in.view("backup")),
        counts(in.view("count")),
        next(in.view("next")) {}

  template <class Team>
  QC_HD void run(const Team& team, int64_t /*span*/, Shared& /*shared*/) const {
    team.for_each(batch, [&](int b) {
      int valid = 0;
      int64_t last = backup.at<int64_t>(b);
      for (int i = 0; i < width && discard.at<uint8_t>(b) == 0; ++i) {
        const int64_t id = sampled.at<int64_t>(b, i);
        if (id < 0 || id >= vocabulary) continue;
        ++valid;
        last = id;
      }
      counts.at<int32_t>(b) = valid;
      next.at<int64_t>(b) = last;
    });
  }
};

struct PrepareInputs : AllRequests {
  View cu_draft, counts, qs, rejected, sample_index;

  explicit PrepareInputs(Arguments& in)
      : AllRequests(in),
        cu_draft(in.view("cu_draft")),
        counts(in.view("count")),
        qs(in.view("qs")),
        rejected(in.view("rejected")),
        sample_index(in.view("sample_index")) {}

  template <class Team>
  QC_HD void run(const Team& team, int64_t /*span*/, Shared& /*shared*/) const {
    team.for_each(batch, [&](int b) {
      const int64_t drafts = int64_t{cu_draft.at<int32_t>(b + 1)} - cu_draft.at<int32_t>(b);
      const int64_t lost = drafts > 0 ? drafts + 1 - counts.at<int32_t>(b) : 0;
      rejected.at<int32_t>(b) = static_cast<int32_t>(lost);
      sample_index.at<int32_t>(b) = static_cast<int32_t>(qs.at<int32_t>(b + 1) - lost - 1);
    });
  }
};

struct StepSlots : AllRequests {
  int32_t padded, pages, page, max_len;
  int64_t pad_slot;
  View positions, block_table, seq_lens, new_positions, slots;

  explicit StepSlots(Arguments& in)
      : AllRequests(in),
        padded(in.extent("padded")),
        pages(in.extent("max_pages")),
        page(in.extent("page")),
        max_len(in.extent("max_len")),
        pad_slot(in.integer("pad_slot")),
        positions(in.view("positions")),
        block_table(in.view("block_table")),
        seq_lens(in.view("seq_lens")),
        new_positions(in.view("new_positions")),
        slots(in.view("slots")) {}

  template <class Team>
  QC_HD void run(const Team& team, int64_t /*span*/, Shared& /*shared*/) const {
    team.for_each(padded, [&](int b) {
      slots.at<int64_t>(b) = pad_slot;
      if (b >= batch) return;
      const int64_t position = positions.at<int64_t>(b);
      const bool goes_on = position < max_len - 1 &&
                           faults.check(position >= -1 && (position + 1) / page < pages, QC_FAULT_INDEX,
                                        "positions", b, static_cast<double>(position));
      new_positions.at<int64_t>(b) = goes_on ? position + 1 : 0;
      seq_lens.at<int32_t>(b) = goes_on ? smaller(seq_lens.at<int32_t>(b), max_len - 1) + 1 : 1;
      const int64_t id = goes_on ? block_table.at<int32_t>(b, (position + 1) / page) : -1;
      if (id >= 0) slots.at<int64_t>(b) = id * page + (position + 1) % page;
    });
  }
};

struct Expand : Requests {
  Batch ranges;
  View value, out;
  double replace_from, replace_to;

  explicit Expand(Arguments& in)
      : Requests(in),
        ranges{batch, in.extent("T"), in.view("cu")},
        value(in.view("value")),
        out(in.view("out")),
        replace_from(in.wide_real("replace_from")),
        replace_to(in.wide_real("replace_to")) {}

  template <class Team>
  QC_HD void run(const Team& team, int64_t request, Shared& /*shared*/) const {
    const TokenRun run = ranges.run(static_cast<int>(request), faults, "cu");
    const auto repeat = [&](auto own) {
      using T = decltype(own);
      if (own == static_cast<T>(replace_from)) own = static_cast<T>(replace_to);
      team.for_each(run.count, [&](int i) { out.at<T>(run.first + i) = own; });
    };
    if (value.dtype == QC_F32) return repeat(value.at<float>(request));
    if (value.dtype == QC_I32) return repeat(value.at<int32_t>(request));
    repeat(value.at<int64_t>(request));
  }
};

struct BuildInputs : Requests {
  Batch queries;
  int32_t added, shift;
  int64_t mask_id, pad_id;
  View ids, positions, next, last, out_ids, out_positions, is_masked, is_rejected, new_index, hidden_map;

  explicit BuildInputs(Arguments& in)
      : Requests(in),
        queries{batch, in.extent("T"), in.view("qs")},
        added(in.extent("n")),
        shift(in.extent("shift")),
        mask_id(in.integer("mask_id")),
        pad_id(in.integer("pad_id")),
        ids(in.view("ids")),
        positions(in.view("positions")),
        next(in.view("next")),
        last(in.view("last")),
        out_ids(in.view("out_ids")),
        out_positions(in.view("out_positions")),
        is_masked(in.view("is_masked")),
        is_rejected(in.view("is_rejected")),
        new_index(in.view("new_index")),
        hidden_map(in.view("hidden_map")) {
    Arguments::checked_extent("T + B * n", queries.tokens + int64_t{batch} * added);
  }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span, Shared& /*shared*/) const {
    const auto request = static_cast<int>(span);
    const TokenRun run = queries.run(request, faults, "qs");
    const int newest = last.at<int32_t>(request);
    if (!faults.check(newest >= run.first && newest < run.first + run.count, QC_FAULT_INDEX, "last", request,
                      newest))
      return;
    const int start = run.first + request * (added - shift);
    const int kept = newest + 1 - run.first - shift;
    team.for_each(run.count - shift + added, [&](int i) {
      const bool rejected = i >= kept + added;
      const int64_t later = i == kept ? next.at<int64_t>(request) : rejected ? pad_id : mask_id;
      out_ids.at<int64_t>(start + i) = i < kept ? ids.at<int64_t>(run.first + shift + i) : later;
      out_positions.at<int64_t>(start + i) = rejected ? 0 : positions.at<int64_t>(run.first) + i;
      is_masked.at<uint8_t>(start + i) = i > kept && !rejected ? 1 : 0;
      is_rejected.at<uint8_t>(start + i) = rejected ? 1 : 0;
      if (i >= kept && !rejected) new_index.at<int32_t>(request * added + i - kept) = start + i;
    });
    if (hidden_map.present())
      team.for_each(run.count, [&](int i) { hidden_map.at<int32_t>(run.first + i) = start + i; });
  }
};

}  // namespace qc::sampling
