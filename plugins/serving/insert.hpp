// Writing tokens to a paged cache.
#pragma once

#include <kernels/rowwise/quantized_output.hpp>

#include "problems.hpp"

namespace qc::serving {

inline constexpr float least_cached_magnitude = 1e-4F;

// The bytes that `quantize` gives. False if a value is not finite, and then the block decodes to NaN.
QC_HD_CALLED inline bool pack_block(KvFormat format, const float* values, char* row, int block) {
  bool are_finite = true;
  for (int i = 0; i < kv_block_length; ++i) are_finite = are_finite && is_finite(values[i]);
  return with_description(format, [&]<class F>(F) {
    uint8_t bytes[F::block_bytes] = {};
    if (are_finite) {
      F::encode(Source{{}, values, nullptr, false, {}}, BlockWriter<F>{bytes});
    } else {
      memset(bytes, invalid_byte, sizeof bytes);
    }
    memcpy(row + block * F::block_bytes, bytes, F::block_bytes);
    return are_finite;
  });
}

// Into a row that is plain or fp8.
template <class ThreadGroup, class Values>
QC_HD void store_unpacked_chunk(const ThreadGroup& cg, const Values& chunk, const StoredRows& cache,
                                RowPlace place, int column, float scale) {
  if (cache.format == KvFormat::plain) return cg.store_narrowed(cache.row(place), column, chunk);
  cg.encoder({QC_E4M3, false, false, 0}, scale).store(cache.row(place).data, column, as_floats(cg, chunk));
}

template <class ThreadGroup, class Row>
QC_HD void store_unpacked(const ThreadGroup& cg, const Row& values, const StoredRows& cache, RowPlace place,
                          int first, float scale) {
  values.each([&](int column, const auto& chunk) {
    store_unpacked_chunk(cg, chunk, cache, place, first + column, scale);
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

// A task is one head of a key or of a value.
struct Scatter : KvCaches {
  Pages pages;
  View slots[2];

  explicit Scatter(Arguments& in) : KvCaches(in), pages(in) { slots[0] = slots[1] = in.view("slot_mapping"); }

  [[nodiscard]] Tasks tasks() const { return {tokens * 2 * heads, length}; }
  [[nodiscard]] bool is_common() const { return format == KvFormat::plain || format == KvFormat::fp8; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const TokenPart at(task, 2 * heads);
    const int side = at.part >= heads ? 1 : 0;
    copy_head(cg, side, at.token, at.part - side * heads);
  }

  template <class ThreadGroup>
  QC_HD void copy_head(const ThreadGroup& cg, int side, int64_t token, int head) const {
    const Vector from = dense[side].row(token, head);
    store_head(cg, cg.hold(length, [&](int column) { return cg.load(from, column); }), side, token, head);
  }

  template <class ThreadGroup, class Row>
  QC_HD void store_head(const ThreadGroup& cg, const Row& values, int side, int64_t token, int head) const {
    const RowPlace place = pages.of_slot(slots[side], token, head, faults);
    if (!place.exists()) return;
    if (ThreadGroup::is_common || !caches[side].is_packed())
      return store_unpacked(cg, values, caches[side], place, 0, scale(side, head));
    cg.for_each(length / kv_block_length, [&](int block) {
      float weights[kv_block_length];
      QC_ROLLED
      for (int first = 0; first < kv_block_length; first += ThreadGroup::width) {
        const auto chunk = values.at(block * kv_block_length + first);
        QC_UNROLL
        for (int i = 0; i < ThreadGroup::width; ++i) weights[first + i] = chunk[i];
      }
      faults.check(pack_block(format, weights, caches[side].row(place).data, block), QC_FAULT_VALUE,
                   side == 0 ? "k" : "v", token, NAN);
    });
  }
};

}  // namespace qc::serving
