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

// A span is a group.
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

  [[nodiscard]] Spans spans() const { return {tokens * cache.groups(), cache.group_size}; }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span) const {
    const TokenPart at(span, cache.groups());
    const int first = at.part * cache.group_size;
    const auto row =
        team.hold(cache.group_size, [&](int column) { return team.load(k.row(at.token), first + column); });
    const RowPlace place = pages.of_slot(slot_mapping, at.token, 0, faults);
    if (!place.exists()) return;
    const float scale = dynamic_scale(row, rule);
    if (team.leads()) memcpy(cache.scales(place) + sizeof scale * at.part, &scale, sizeof scale);
    row.each([&](int column, const auto& chunk) {
      team.encoder(rule, scale).store(cache.codes(place), first + column, as_floats(team, chunk));
    });
  }
};

// A span is a token.
struct GatherIndexerKeys {
  IndexerCache cache;
  PagedTokens paged;
  View codes, scale;

  explicit GatherIndexerKeys(Arguments& in)
      : cache(in), paged(in), codes(in.view("codes")), scale(in.view("scale")) {}

  [[nodiscard]] Spans spans() const { return {paged.spans(1), cache.length / 8}; }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span) const {
    paged.visit(span, 1, [&](TokenPart at, RowPlace place) {
      team.copy(codes.row(at.token).data, place.exists() ? cache.codes(place) : nullptr, cache.length);
      team.copy(scale.row(at.token).data, place.exists() ? cache.scales(place) : nullptr, 4 * cache.groups());
    });
  }
};

}  // namespace qc::serving
