// Writing tokens to a paged cache.
#pragma once

#include <quixicore/sdk/detail/spans/quantized_output.hpp>
#include <quixicore/sdk/detail/spans/rotary.hpp>

#include "problems.hpp"

namespace qc::serving {

inline constexpr float least_cached_magnitude = 1e-4F;

// The bytes that `quantize` gives. False, with nothing written, if a value is not finite.
QC_HD_CALLED inline bool pack_block(KvFormat format, const float* values, char* row, int block) {
  for (int i = 0; i < kv_block_length; ++i) {
    if (!is_finite(values[i])) return false;
  }
  return with_description(format, [&]<class F>(F) {
    uint8_t bytes[F::block_bytes] = {};
    F::encode(Source{{}, values, nullptr, false, {}}, BlockWriter<F>{bytes});
    memcpy(row + block * F::block_bytes, bytes, F::block_bytes);
    return true;
  });
}

// Part of a row that is plain or fp8.
template <class Team, class Row>
QC_HD void store_unpacked(const Team& team, const Row& values, const StoredRows& cache, RowPlace place,
                          int first, float scale) {
  const Vector to = cache.row(place);
  const auto encoder = team.encoder({QC_E4M3, false, false, 0}, scale);
  values.each([&](int column, const auto& chunk) {
    if (cache.format == KvFormat::plain) return team.store(to, first + column, chunk);
    encoder.store(to.data, first + column, as_floats(team, chunk));
  });
}

// Of side 0, the keys, and side 1, the values.
struct KvCaches {
  qc_dtype dtype;
  int64_t tokens;
  int32_t heads, length;
  KvFormat format;
  StoredRows caches[2];
  View dense[2];
  Faults faults;

  explicit KvCaches(Arguments& in)
      : dtype(in.dtype("dtype")),
        tokens(in.integer("T")),
        heads(in.extent("Hkv")),
        length(in.extent("D")),
        format(read_kv_format(in)),
        caches{StoredRows::read(in, "k_cache", "k_scale", length, format),
               StoredRows::read(in, "v_cache", "v_scale", length, format)},
        dense{in.rows("k"), in.rows("v")},
        faults(in.faults()) {}

  [[nodiscard]] QC_HD float scale(int side, int head) const {
    return caches[side].head_scale(head, faults, side == 0 ? "k_scale" : "v_scale");
  }
};

// A span is one head of a key or of a value.
struct Scatter : KvCaches {
  Pages pages;
  View slot_mapping;

  explicit Scatter(Arguments& in) : KvCaches(in), pages(in), slot_mapping(in.view("slot_mapping")) {}

  [[nodiscard]] Spans spans() const { return {tokens * 2 * heads, length}; }
  [[nodiscard]] bool is_common() const { return format == KvFormat::plain || format == KvFormat::fp8; }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span) const {
    const TokenPart at(span, 2 * heads);
    const int side = at.part >= heads ? 1 : 0;
    copy_head(team, side, at.token, at.part - side * heads);
  }

  template <class Team>
  QC_HD void copy_head(const Team& team, int side, int64_t token, int head) const {
    const Vector from = dense[side].row(token, head);
    store_head(team, team.hold(length, [&](int column) { return team.load(from, column); }), side, token,
               head);
  }

  template <class Team, class Row>
  QC_HD void store_head(const Team& team, const Row& values, int side, int64_t token, int head) const {
    const RowPlace place = pages.of_slot(slot_mapping, token, head, faults);
    if (!place.exists()) return;
    if (Team::is_common || !caches[side].is_packed())
      return store_unpacked(team, values, caches[side], place, 0, scale(side, head));
    team.for_each(length / kv_block_length, [&](int block) {
      float weights[kv_block_length];
      QC_ROLLED
      for (int first = 0; first < kv_block_length; first += Team::width) {
        const auto chunk = values.at(block * kv_block_length + first);
        QC_UNROLL
        for (int i = 0; i < Team::width; ++i) weights[first + i] = chunk[i];
      }
      faults.check(pack_block(format, weights, caches[side].row(place).data, block), QC_FAULT_VALUE,
                   side == 0 ? "k" : "v", token, NAN);
    });
  }
};

// A span is a few heads of a key, of a value or of a query.
struct RotateAndScatter : Scatter {
  static constexpr bool needs_many_registers = true;

  int32_t query_heads;
  View q;
  Rotary rotary;
  HeadNorm norms[2];  // of keys and of queries

  explicit RotateAndScatter(Arguments& in)
      : Scatter(in),
        query_heads(in.extent("Hq")),
        q(in.rows("q")),
        rotary(in),
        norms{read_norm(in, "k_norm_weight"), read_norm(in, "q_norm_weight")} {
    if (!q.present()) query_heads = 0;
  }

  [[nodiscard]] Spans spans() const { return {tokens * token_spans(), 2 * int64_t{length}}; }
  [[nodiscard]] bool is_common() const { return Scatter::is_common() && rotary.is_common(length); }

  template <class Team>
  QC_HD void run(const Team& team, int64_t span) const {
    const TokenPart at(span, token_spans());
    const int per_side = ceil_div(heads, span_heads);
    const int side = at.part < per_side ? 0 : at.part < 2 * per_side ? 1 : queries;
    const int first = (at.part - side * per_side) * span_heads;
    const int count = smaller((side == queries ? query_heads : heads) - first, +span_heads);
    if (side != queries && slot_mapping.at<int64_t>(at.token) < 0) return;
    if constexpr (Team::is_common) {
      run_together(team, at.token, side, first, count);
    } else if (rotary.has_position(at.token)) {
      QC_ROLLED
      for (int head = first; head < first + count; ++head) run_head(team, at.token, side, head);
    }
  }

 private:
  static constexpr int queries = 2;  // as a side

  [[nodiscard]] QC_HD int token_spans() const {
    return 2 * ceil_div(heads, span_heads) + ceil_div(query_heads, span_heads);
  }

  template <class Team>
  QC_HD void run_head(const Team& team, int64_t token, int side, int head) const {
    if (side == 1) return copy_head(team, 1, token, head);
    const Vector from = side == queries ? q.row(token, head) : dense[0].row(token, head);
    const auto turned = rotary.apply(team, from, length, token, norms[side / 2]);
    if (side == 0) return store_head(team, turned, 0, token, head);
    turned.each([&](int column, const auto& values) { team.store(from, column, values); });
  }

  template <class Team>
  QC_HD void run_together(const Team& team, int64_t token, int side, int first, int count) const {
    const View& source = side == queries ? q : dense[side];
    const RowPlace place = side == queries ? RowPlace{} : pages.of_slot(slot_mapping, token, first, faults);
    if (!place.exists()) return;
    char* const target = side == queries ? q.row(token, first).data : caches[side].row(place).data;
    const int64_t stride = side == queries ? q.strides[1] : caches[side].data.strides[2];
    const auto store = [&](int h, int column, const auto& values) {
      if (side == queries || format == KvFormat::plain)
        return team.store({target + h * stride, dtype}, column, values);
      team.encoder({QC_E4M3, false, false, 0}, scale(side, first + h))
          .store(target + h * stride, column, as_floats(team, values));
    };
    if (side != 1) {
      return rotary.turn_pairs(
          team, token, count, team.rank * Team::width, norms[side / 2],
          [&](int h) { return source.row(token, first + h); }, store);
    }
    if (!rotary.has_position(token)) return;
    const int column = 2 * team.rank * Team::width;
    if (column >= length) return;
    Both<typename Team::Chunk> held[span_heads];
    QC_UNROLL
    for (int h = 0; h < span_heads; ++h) {
      const Vector head = source.row(token, first + smaller(h, count - 1));
      held[h] = {team.load(head, column / 2), team.load(head, (column + length) / 2)};
    }
    QC_UNROLL
    for (int h = 0; h < span_heads; ++h) {
      if (h >= count) break;
      store(h, column / 2, held[h].first);
      store(h, (column + length) / 2, held[h].second);
    }
  }

  static HeadNorm read_norm(Arguments& in, const char* weight_name) {
    const View weight = in.rows(weight_name);
    return {weight.present(), weight, in.real("eps"), in.real("weight_offset")};
  }
};

// A span is a token.
struct InsertLatent {
  qc_dtype dtype;
  int64_t tokens;
  StoredRows cache;
  Pages pages;
  View slot_mapping, latent, k_pe;
  Rotary rotary;
  HeadNorm norm;
  Faults faults;

  explicit InsertLatent(Arguments& in)
      : dtype(in.dtype("dtype")),
        tokens(in.integer("T")),
        cache(read_latent_cache(in)),
        pages(in),
        slot_mapping(in.view("slot_mapping")),
        latent(in.rows("latent")),
        k_pe(in.rows("k_pe")),
        rotary(in, mla_rotary),
        norm{false, in.rows("norm_weight"), in.real("eps")},
        faults(in.faults()) {}

  [[nodiscard]] Spans spans() const { return {tokens, 2 * mla_latent}; }

  template <class Team>
  QC_HD void run(const Team& team, int64_t token) const {
    const RowPlace place = pages.of_slot(slot_mapping, token, 0, faults);
    if (!place.exists() || !rotary.has_position(token)) return;
    const int length = cache.length - mla_rotary;
    const auto row =
        hold_short(team, length, [&](int column) { return team.load(latent.row(token), column); });
    float gain = 1;
    if (norm.weight.present())
      gain = norm.gain(row.sum([](const auto& chunk, int i) { return chunk[i] * chunk[i]; }), length);
    const auto values =
        row.map([&](int column, const auto& chunk) { return norm.apply(team, chunk, column, gain); });
    const HeadNorm none;
    const auto turned = rotary.apply(team, k_pe.row(token), mla_rotary, token, none);
    if (cache.format == KvFormat::fp8_ue8m0) return store_with_exponents(team, values, turned, place);
    const float scale = cache.head_scale(0, faults, "cache_scale");
    store_unpacked(team, values, cache, place, 0, scale);
    store_unpacked(team, turned, cache, place, length, scale);
  }

 private:
  template <class Team, class Latent, class Turned>
  QC_HD void store_with_exponents(const Team& team, const Latent& values, const Turned& turned,
                                  RowPlace place) const {
    char* const bytes = cache.row(place).data;
    const QuantRule rule{QC_E4M3, false, true, least_cached_magnitude};
    team.split(ue8m0_codes / ue8m0_group, ue8m0_group, [&](const auto& part, int group) {
      const int first = group * ue8m0_group;
      const auto held = hold_short(part, ue8m0_group, [&](int column) { return values.at(first + column); });
      const float scale = dynamic_scale(held, rule);
      if (part.leads()) cache.exponent(place, group) = static_cast<uint8_t>(float_bits(scale) >> 23);
      held.each([&](int column, const auto& chunk) {
        part.encoder(rule, scale).store(bytes, first + column, chunk);
      });
    });
    if (team.leads()) cache.exponent(place, ue8m0_codes / ue8m0_group) = 0;
    turned.each([&](int column, const auto& chunk) {
      QC_UNROLL
      for (int i = 0; i < Team::width; ++i) {
        const uint16_t half = float_to_bf16(chunk[i]);
        memcpy(bytes + ue8m0_codes + 2 * (column + i), &half, sizeof half);
      }
    });
  }
};

}  // namespace qc::serving
