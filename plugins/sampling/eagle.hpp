// EAGLE's integer work. A task is a request, unless a job has only one.
#pragma once

#include "bookkeeping.hpp"

namespace qc::sampling {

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

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t /*task*/, Shared& /*shared*/) const {
    cg.for_each(batch, [&](int b) {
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
  Batch drafts, queries;
  View counts, rejected, sample_index;

  explicit PrepareInputs(Arguments& in)
      : AllRequests(in),
        drafts{batch, static_cast<int32_t>(largest_extent), in.view("cu_draft")},
        queries{batch, static_cast<int32_t>(largest_extent), in.view("qs")},
        counts(in.view("count")),
        rejected(in.view("rejected")),
        sample_index(in.view("sample_index")) {}

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t /*task*/, Shared& /*shared*/) const {
    const CheckedBatch all_drafts(drafts, faults, "cu_draft"), all_queries(queries, faults, "qs");
    cg.for_each(batch, [&](int b) {
      const TokenRun drafted = all_drafts.run(b), asked = all_queries.run(b);
      const int count = counts.at<int32_t>(b);
      const bool is_valid =
          faults.check_index(count, largest_extent, "count", b) && !drafted.is_spoilt() && !asked.is_spoilt();
      const int lost = is_valid && drafted.count > 0 ? drafted.count + 1 - count : 0;
      rejected.at<int32_t>(b) = is_valid ? lost : -1;
      sample_index.at<int32_t>(b) = is_valid ? asked.first + asked.count - lost - 1 : invalid_index<int32_t>;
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

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t /*task*/, Shared& /*shared*/) const {
    cg.for_each(padded, [&](int b) {
      slots.at<int64_t>(b) = pad_slot;
      if (b >= batch) return;
      const int64_t position = positions.at<int64_t>(b);
      const bool goes_on = position < max_len - 1;
      if (goes_on && !faults.check(position >= -1 && (position + 1) / page < pages, QC_FAULT_INDEX,
                                   "positions", b, static_cast<double>(position))) {
        new_positions.at<int64_t>(b) = seq_lens.at<int32_t>(b) = -1;
        slots.at<int64_t>(b) = invalid_index<int64_t>;
        return;
      }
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

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t request, Shared& /*shared*/) const {
    const CheckedBatch checked(ranges, faults, "cu");
    const TokenRun run = checked.run(static_cast<int>(request));
    checked.for_each_stray(
        request * ThreadGroup::size + cg.rank, int64_t{batch} * ThreadGroup::size,
        [&](int token) { memset(out.row(token).data, checked.stray_byte(), dtype_bytes(out.dtype)); });
    const auto repeat = [&](auto own) {
      using T = decltype(own);
      if (own == static_cast<T>(replace_from)) own = static_cast<T>(replace_to);
      cg.for_each(run.count, [&](int i) { out.at<T>(run.first + i) = own; });
    };
    if (value.dtype == QC_F32) return repeat(value.at<float>(request));
    if (value.dtype == QC_I32) return repeat(value.at<int32_t>(request));
    repeat(value.at<int64_t>(request));
  }
};

struct DrafterInputs : Requests {
  Batch queries;
  int32_t added, shift;
  int64_t mask_id, pad_id;
  View ids, positions, next, last, out_ids, out_positions, is_masked, is_rejected, new_index, hidden_map;

  explicit DrafterInputs(Arguments& in)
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
};

// What BuildInputs then leaves alone stays 0 if it is padding, and else is invalid.
struct ClearInputs : DrafterInputs {
  using DrafterInputs::DrafterInputs;

  [[nodiscard]] int64_t count() const { return batch > 0 ? 1 : 0; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t /*task*/, Shared& /*shared*/) const {
    const CheckedBatch checked(queries, faults, "qs");
    const int begin = checked.run(0).first;
    const int end = checked.run(batch - 1).first + checked.run(batch - 1).count;
    const auto filler = [&](int i, int extra) {
      return checked.is_sound() && (i < begin || i >= end + extra) ? 0 : -1;
    };
    cg.for_each(queries.tokens + batch * (added - shift), [&](int i) {
      out_ids.at<int64_t>(i) = out_positions.at<int64_t>(i) = filler(i, batch * (added - shift));
      is_masked.at<uint8_t>(i) = is_rejected.at<uint8_t>(i) = 0;
    });
    cg.for_each(batch * added, [&](int i) { new_index.at<int32_t>(i) = -1; });
    if (hidden_map.present())
      cg.for_each(queries.tokens, [&](int i) { hidden_map.at<int32_t>(i) = filler(i, 0); });
  }
};

struct BuildInputs : DrafterInputs {
  using DrafterInputs::DrafterInputs;

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task, Shared& /*shared*/) const {
    const auto request = static_cast<int>(task);
    const TokenRun run = CheckedBatch(queries, faults, "qs").run(request);
    const int newest = last.at<int32_t>(request);
    if (run.is_spoilt() || !faults.check(newest >= run.first && newest < run.first + run.count,
                                         QC_FAULT_INDEX, "last", request, newest))
      return;
    const int start = run.first + request * (added - shift);
    const int kept = newest + 1 - run.first - shift;
    cg.for_each(run.count - shift + added, [&](int i) {
      const bool rejected = i >= kept + added;
      const int64_t later = i == kept ? next.at<int64_t>(request) : rejected ? pad_id : mask_id;
      out_ids.at<int64_t>(start + i) = i < kept ? ids.at<int64_t>(run.first + shift + i) : later;
      out_positions.at<int64_t>(start + i) = rejected ? 0 : positions.at<int64_t>(run.first) + i;
      is_masked.at<uint8_t>(start + i) = i > kept && !rejected ? 1 : 0;
      is_rejected.at<uint8_t>(start + i) = rejected ? 1 : 0;
      if (i >= kept && !rejected) new_index.at<int32_t>(request * added + i - kept) = start + i;
    });
    if (hidden_map.present())
      cg.for_each(run.count, [&](int i) { hidden_map.at<int32_t>(run.first + i) = start + i; });
  }
};

}  // namespace qc::sampling
