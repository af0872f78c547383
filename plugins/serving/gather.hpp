// Reading sequences back from a paged cache.
#pragma once

#include "insert.hpp"

namespace qc::serving {

// The tokens of ragged sequences, each cut into some spans.
struct PagedTokens {
  Batch batch;
  PageTable table;
  Faults faults;

  explicit PagedTokens(Arguments& in)
      : batch{in.extent("B"), in.extent("T"), in.view("cu_seqlens")}, table(in), faults(in.faults()) {}

  // The first spans also check a sequence each, since a search may pass over wrong offsets.
  [[nodiscard]] int64_t spans(int parts) const {
    return batch.count > 0 && parts > 0 ? larger<int64_t>(int64_t{batch.tokens} * parts, batch.count) : 0;
  }

  // Calls body(token and part, place), unless no sequence holds the span's token.
  template <class Body>
  QC_HD void visit(int64_t span, int parts, Body body) const {
    if (span < batch.count) checked_run(static_cast<int>(span));
    const TokenPart at(span, parts);
    if (at.token < batch.tokens)
      visit_page(static_cast<int>(at.token), 1, [&](RowPlace place, int /*count*/) { body(at, place); });
  }

  // The same for spans of several tokens.
  [[nodiscard]] int64_t spans_of(int tokens) const {
    return batch.count > 0 ? larger(ceil_div(batch.tokens, tokens), batch.count) : 0;
  }

  // Calls body(first token, its place, count) for the span's tokens, as many at a time as share a page.
  template <class Body>
  QC_HD void visit_runs(int64_t span, int tokens, Body body) const {
    if (span < batch.count) checked_run(static_cast<int>(span));
    const auto end = static_cast<int>(smaller<int64_t>((span + 1) * tokens, batch.tokens));
    QC_ROLLED
    for (auto token = static_cast<int>(smaller<int64_t>(span * tokens, end)); token < end;)
      token += visit_page(token, end - token, [&](RowPlace place, int count) { body(token, place, count); });
  }

 private:
  // Returns the count of tokens that it has dealt with.
  template <class Body>
  QC_HD int visit_page(int token, int most, Body body) const {
    const int sequence = batch.sequence_near(token);
    const TokenRun run = checked_run(sequence);
    const int index = token - run.first;
    if (index < 0 || index >= run.count) return 1;
    const RowPlace place = table.place(table.look_up(sequence, index), sequence, 0, faults);
    const int count = larger(smaller(most, smaller(run.count - index, table.pages.rows - place.inner)), 1);
    body(place, count);
    return count;
  }

  QC_HD TokenRun checked_run(int sequence) const {
    const TokenRun run = batch.run(sequence, faults, "cu_seqlens");
    const bool fits = faults.check(run.count <= table.most_tokens, QC_FAULT_INDEX, "cu_seqlens", sequence + 1,
                                   run.first + run.count);
    return fits ? run : TokenRun{0, 0};
  }
};

// A span is one head of a key or of a value.
struct Gather : KvCaches {
  PagedTokens paged;

  explicit Gather(Arguments& in) : KvCaches(in), paged(in) {
    if (!heads_adjoin()) return;
    length *= heads;
    heads = 1;
  }

  // Then a token moves as one long head, for one look at the block table.
  [[nodiscard]] bool heads_adjoin() const {
    const int64_t bytes = int64_t{length} * float_bytes(dtype);
    return format == KvFormat::plain && int64_t{length} * heads <= largest_extent &&
           caches[0].data.strides[2] == bytes && caches[1].data.strides[2] == bytes &&
           dense[0].strides[1] == bytes && dense[1].strides[1] == bytes;
  }

  [[nodiscard]] Spans spans() const { return {paged.spans(2 * heads), length}; }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span) const {
    paged.visit(span, 2 * heads, [&](TokenPart at, RowPlace place) {
      const int side = at.part >= heads ? 1 : 0;
      place.head = at.part - side * heads;
      const StoredRows& cache = caches[side];
      const Vector to = dense[side].row(at.token, place.head);
      if (!place.exists() || format == KvFormat::plain) {
        return team.copy(to.data, place.exists() ? cache.row(place).data : nullptr,
                         int64_t{length} * float_bytes(dtype));
      }
      if (cache.is_packed()) return team.for_each(length, [&](int i) { to.put(i, cache.value(place, i)); });
      const float by = scale(side, place.head);
      team.hold(length, [&](int column) { return team.load_e4m3(cache.row(place).data, column); })
          .each([&](int column, const auto& codes) {
            team.store(to, column, team.values([&](int i) { return codes[i] * by; }));
          });
    });
  }
};

}  // namespace qc::serving
