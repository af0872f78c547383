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
    if (at.token >= batch.tokens) return;
    const int sequence = batch.sequence_near(static_cast<int>(at.token));
    const TokenRun run = checked_run(sequence);
    const int index = static_cast<int>(at.token) - run.first;
    if (index >= 0 && index < run.count)
      body(at, table.place(table.look_up(sequence, index), sequence, 0, faults));
  }

 private:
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

  explicit Gather(Arguments& in) : KvCaches(in), paged(in) {}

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
