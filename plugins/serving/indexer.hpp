// The cache of DeepSeek's lightning indexer. A page holds all its fp8 codes, and then all its f32 scales.
#pragma once

#include "gather.hpp"

namespace qc::serving {

struct IndexerCache {
  int32_t length, group_size, page_rows;
  View pages;

  explicit IndexerCache(Arguments& in)
      : length(in.extent("D")),
        group_size(in.extent("group_size")),
        page_rows(in.extent("page")),
        pages(in.view("cache")) {
    in.need_whole_chunks(reinterpret_cast<int64_t>(pages.data) | pages.strides[0] | group_size);
  }

  [[nodiscard]] QC_HD int groups() const { return length / group_size; }

  [[nodiscard]] QC_HD char* codes(RowPlace place) const {
    return pages.row(place.outer).data + int64_t{place.inner} * length;
  }

  // They need not be aligned.
  [[nodiscard]] QC_HD char* scales(RowPlace place) const {
    return pages.row(place.outer).data + int64_t{page_rows} * length + int64_t{place.inner} * groups() * 4;
  }
};

// A task is a group.
struct InsertIndexerKeys {
  qc_dtype dtype;
  int64_t tokens;
  IndexerCache cache;
  Pages pages;
  QuantRule rule;
  View k, slot_mapping;
  Faults faults;

  explicit InsertIndexerKeys(Arguments& in)
      : dtype(in.dtype("dtype")),
        tokens(in.integer("T")),
        cache(in),
        pages(in),
        rule{QC_E4M3, false, in.flag("pow2_scale"), fabsf(in.real("amax_floor"))},
        k(in.rows("k")),
        slot_mapping(in.view("slot_mapping")),
        faults(in.faults()) {}

  [[nodiscard]] Tasks tasks() const { return {tokens * cache.groups(), cache.group_size}; }
  [[nodiscard]] static bool is_common() { return true; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const TokenPart at(task, cache.groups());
    const int first = at.part * cache.group_size;
    const auto row =
        cg.hold(cache.group_size, [&](int column) { return cg.load(k.row(at.token), first + column); });
    const RowPlace place = pages.of_slot(slot_mapping, at.token, 0, faults);
    if (!place.exists()) return;
    const float scale = dynamic_scale(row, rule);
    char* const kept = cache.scales(place) + sizeof scale * at.part;
    // Whole chunks imply an aligned cache.
    if (cg.leads() && ThreadGroup::width > 1) *reinterpret_cast<float*>(kept) = scale;
    if (cg.leads() && ThreadGroup::width == 1) memcpy(kept, &scale, sizeof scale);
    const auto encoder = cg.encoder(rule, scale);
    row.each([&](int column, const auto& chunk) {
      encoder.store(cache.codes(place), first + column, as_floats(cg, chunk));
    });
  }
};

// A task is a few tokens. Those of one page are copied together.
struct GatherIndexerKeys {
  IndexerCache cache;
  PagedTokens paged;
  View codes, scale;
  int32_t task_tokens = codes.strides[0] == cache.length && scale.strides[0] == 4 * cache.groups()
                            ? clamped(cache.page_rows, 1, 64)
                            : 1;

  explicit GatherIndexerKeys(Arguments& in)
      : cache(in), paged(in), codes(in.view("codes")), scale(in.view("scale")) {}

  [[nodiscard]] Tasks tasks() const {
    return {ceil_div<int64_t>(paged.tokens(), task_tokens), int64_t{task_tokens} * cache.length / 16};
  }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const CheckedBatch sequences = paged.checked();
    const auto end = static_cast<int>(smaller<int64_t>((task + 1) * task_tokens, paged.batch.tokens));
    QC_ROLLED
    for (auto token = static_cast<int>(task * task_tokens); token < end;) {
      const PagedTokens::Stretch found = paged.stretch_from(sequences, token, end - token);
      const int64_t code_bytes = int64_t{found.count} * cache.length;
      const int64_t scale_bytes = int64_t{found.count} * 4 * cache.groups();
      const bool exists = found.place.exists();
      cg.copy(codes.row(token).data, exists ? cache.codes(found.place) : nullptr, code_bytes, found.filler());
      cg.copy(scale.row(token).data, exists ? cache.scales(found.place) : nullptr, scale_bytes,
              found.filler());
      token += found.count;
    }
  }
};

}  // namespace qc::serving
