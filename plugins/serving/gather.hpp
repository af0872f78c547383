// Reading sequences back from a paged cache.
#pragma once

#include "insert.hpp"

namespace qc::serving {

// The tokens of ragged sequences, and where they lie in the pages.
struct PagedTokens {
  Batch batch;
  PageTable table;
  Faults faults;

  explicit PagedTokens(Arguments& in)
      : batch{in.extent("B"), in.extent("T"), in.view("cu_seqlens")}, table(in), faults(in.faults()) {}

  // An empty batch touches nothing.
  [[nodiscard]] int64_t tokens() const { return batch.count > 0 ? batch.tokens : 0; }

  [[nodiscard]] QC_HD CheckedBatch checked() const {
    return {batch, faults, "cu_seqlens", converged_lanes()};
  }

  // Neighbouring tokens in one page. Where that does not exist, their outputs are filled with `filler()`.
  struct Stretch {
    RowPlace place;
    int count;

    [[nodiscard]] QC_HD uint8_t filler() const { return place.is_bad() ? invalid_byte : 0; }
  };

  [[nodiscard]] QC_HD Stretch stretch_from(const CheckedBatch& sequences, int token, int most) const {
    const auto [sequence, run] = sequences.holder_of(token);
    if (run.count == 0) return {{sequences.is_sound() ? -1 : RowPlace::bad, 0, 0}, 1};
    if (!faults.check(run.count <= table.most_tokens, QC_FAULT_INDEX, "cu_seqlens", sequence + 1,
                      run.first + run.count))
      return {{RowPlace::bad, 0, 0}, 1};
    const int index = token - run.first;
    const RowPlace place = table.place(table.look_up(sequence, index), sequence, 0, faults);
    return {place, smaller(most, smaller(run.count - index, table.pages.rows - place.inner))};
  }
};

// A task is one head of a key or of a value.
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

  [[nodiscard]] Tasks tasks() const { return {paged.tokens() * 2 * heads, length}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const TokenPart at(task, 2 * heads);
    const PagedTokens::Stretch found = paged.stretch_from(paged.checked(), static_cast<int>(at.token), 1);
    const int side = at.part >= heads ? 1 : 0;
    const RowPlace place{found.place.outer, found.place.inner, at.part - side * heads};
    const StoredRows& cache = caches[side];
    const Vector to = dense[side].row(at.token, place.head);
    const int64_t bytes = int64_t{length} * float_bytes(dtype);
    if (!place.exists() || format == KvFormat::plain)
      return cg.copy(to.data, place.exists() ? cache.row(place).data : nullptr, bytes, found.filler());
    if (cache.is_packed()) return cg.for_each(length, [&](int i) { to.put(i, cache.value(place, i)); });
    const float by = scale(side, place.head);
    cg.hold(length, [&](int column) {
        return cg.load_e4m3(cache.row(place).data, column);
      }).each([&](int column, const auto& codes) {
      cg.store(to, column, cg.values([&](int i) { return codes[i] * by; }));
    });
  }
};

}  // namespace qc::serving
