// mla_kv_insert.
#pragma once

#include <kernels/rowwise/rotary.hpp>

#include "insert.hpp"

namespace qc::serving {

// A task is a token. In the common case further tasks take the rotary parts, of several tokens each.
struct InsertLatent {
  static constexpr int task_rotaries = 4;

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

  [[nodiscard]] Tasks tasks() const {
    return {tokens + ceil_div<int64_t>(tokens, task_rotaries), mla_latent};
  }
  [[nodiscard]] bool is_common() const {
    return cache.format != KvFormat::fp8_ue8m0 && rotary.is_common(mla_rotary);
  }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    if (task < tokens) return insert(cg, task);
    if constexpr (ThreadGroup::is_common) insert_rotaries(cg, (task - tokens) * task_rotaries);
  }

 private:
  template <class ThreadGroup>
  QC_HD void insert_rotaries(const ThreadGroup& cg, int64_t first) const {
    constexpr int threads = mla_rotary / 2 / ThreadGroup::width;
    const int64_t token = first + cg.rank / threads;
    if (token >= smaller(first + task_rotaries, tokens)) return;
    const RowPlace place = pages.of_slot(slot_mapping, token, 0, faults);
    if (!place.exists()) return;
    rotary.turn_pairs(
        cg, token, 1, cg.rank % threads * ThreadGroup::width, {},
        [&](int /*head*/) { return k_pe.row(token); },
        [&](int /*head*/, int column, const auto& turned) {
          store_unpacked_chunk(cg, turned, cache, place, mla_latent + column, scale());
        });
  }

  [[nodiscard]] QC_HD float scale() const { return cache.head_scale(0, faults, "cache_scale"); }

  template <class ThreadGroup>
  QC_HD void insert(const ThreadGroup& cg, int64_t token) const {
    const int length = cache.length - mla_rotary;
    const auto row = hold_short(cg, length, [&](int column) { return cg.load(latent.row(token), column); });
    const RowPlace place = pages.of_slot(slot_mapping, token, 0, faults);
    if (!place.exists()) return;
    float gain = 1;
    if (norm.weight.present())
      gain = norm.gain(row.sum([](const auto& chunk, int i) { return chunk[i] * chunk[i]; }), length);
    if (!rotary.has_position(token)) gain = NAN;
    const auto values =
        row.map([&](int column, const auto& chunk) { return norm.apply(cg, chunk, column, gain); });
    if constexpr (!ThreadGroup::is_common) {
      const HeadNorm none;
      const auto turned = rotary.apply(cg, k_pe.row(token), mla_rotary, token, none);
      if (cache.format == KvFormat::fp8_ue8m0) return store_with_exponents(cg, values, turned, place);
      store_unpacked(cg, turned, cache, place, length, scale());
    }
    store_unpacked(cg, values, cache, place, 0, scale());
  }

  template <class ThreadGroup, class Latent, class Turned>
  QC_HD void store_with_exponents(const ThreadGroup& cg, const Latent& values, const Turned& turned,
                                  RowPlace place) const {
    char* const bytes = cache.row(place).data;
    const QuantRule rule{QC_E4M3, false, true, least_cached_magnitude};
    cg.split(ue8m0_codes / ue8m0_group, ue8m0_group, [&](const auto& part, int group) {
      const int first = group * ue8m0_group;
      const auto held = hold_short(part, ue8m0_group, [&](int column) { return values.at(first + column); });
      const float by = dynamic_scale(held, rule);
      if (part.leads()) cache.exponent(place, group) = static_cast<uint8_t>(float_bits(by) >> 23);
      held.each(
          [&](int column, const auto& chunk) { part.encoder(rule, by).store(bytes, first + column, chunk); });
    });
    if (cg.leads()) cache.exponent(place, ue8m0_codes / ue8m0_group) = 0;
    turned.each([&](int column, const auto& chunk) {
      QC_UNROLL
      for (int i = 0; i < ThreadGroup::width; ++i) {
        const uint16_t half = float_to_bf16(chunk[i]);
        memcpy(bytes + ue8m0_codes + 2 * (column + i), &half, sizeof half);
      }
    });
  }
};

}  // namespace qc::serving
