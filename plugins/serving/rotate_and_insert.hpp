// rope_kv_insert.
#pragma once

#include <kernels/rowwise/rotary.hpp>

#include "insert.hpp"

namespace qc::serving {

// A task is a few heads of a key, of a value or of a query.
struct RotateAndScatter : Scatter {
  static constexpr bool needs_many_registers = true, has_common_f32 = true;

  int32_t query_heads;
  View q, q_out;
  RotaryOf<true> rotary;
  HeadNorm norms[2];  // of keys and of queries

  explicit RotateAndScatter(Arguments& in)
      : Scatter(in),
        query_heads(in.extent("Hq")),
        q(in.rows("q")),
        q_out(in.rows("q_out")),
        rotary(in),
        norms{HeadNorm::read(in, "k_norm_weight"), HeadNorm::read(in, "q_norm_weight")} {
    if (!q.present()) query_heads = 0;
    if (!q_out.present()) q_out = q;
    if (const View of_values = in.view("v_slot_mapping"); of_values.present()) slots[1] = of_values;
    in.dtype("cache_dtype");  // The caches show it.
  }

  [[nodiscard]] Tasks tasks() const { return {tokens * token_tasks(), 2 * int64_t{length}}; }
  [[nodiscard]] bool is_common() const { return Scatter::is_common() && rotary.is_common(length); }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const TokenPart at(task, token_tasks());
    const int per_side = ceil_div(heads, task_heads);
    const int side = at.part < per_side ? 0 : at.part < 2 * per_side ? 1 : queries;
    const int first = (at.part - side * per_side) * task_heads;
    const int count = smaller((side == queries ? query_heads : heads) - first, +task_heads);
    if (side != queries && slots[side].at<int64_t>(at.token) < 0) return;
    if constexpr (ThreadGroup::is_common) {
      share_heads(cg, first, count, [&](const ThreadGroup& part, int from, int heads_taken) {
        run_together(part, at.token, side, from, heads_taken);
      });
    } else {
      QC_ROLLED
      for (int head = first; head < first + count; ++head) run_head(cg, at.token, side, head);
    }
  }

 private:
  static constexpr int queries = 2;  // as a side

  [[nodiscard]] QC_HD int token_tasks() const {
    return 2 * ceil_div(heads, task_heads) + ceil_div(query_heads, task_heads);
  }

  template <class ThreadGroup>
  QC_HD void run_head(const ThreadGroup& cg, int64_t token, int side, int head) const {
    if (side == 1) return copy_head(cg, 1, token, head);
    const Vector from = side == queries ? q.row(token, head) : dense[0].row(token, head);
    const auto turned = rotary.apply(cg, from, length, token, norms[side / 2]);
    if (side == 0) return store_head(cg, turned, 0, token, head);
    turned.each([&](int column, const auto& values) { cg.store(q_out.row(token, head), column, values); });
  }

  template <class ThreadGroup>
  QC_HD void run_together(const ThreadGroup& cg, int64_t token, int side, int first, int count) const {
    const View& source = side == queries ? q : dense[side];
    const RowPlace place = side == queries ? RowPlace{} : pages.of_slot(slots[side], token, first, faults);
    if (!place.exists()) return;
    char* const target = side == queries ? q_out.row(token, first).data : caches[side].row(place).data;
    const int64_t stride = side == queries ? q_out.strides[1] : caches[side].data.strides[2];
    const qc_dtype stored = side == queries ? dtype : caches[side].data.dtype;
    const auto store = [&](int h, int column, const auto& values) {
      if (side == queries || format == KvFormat::plain)
        return cg.store_narrowed({target + h * stride, stored}, column, values);
      cg.encoder({QC_E4M3, false, false, 0}, scale(side, first + h))
          .store(target + h * stride, column, as_floats(cg, values));
    };
    if (side != 1) {
      return rotary.turn_pairs(
          cg, token, count, cg.rank * ThreadGroup::width, norms[side / 2],
          [&](int h) { return source.row(token, first + h); }, store);
    }
    const int column = 2 * cg.rank * ThreadGroup::width;
    if (column >= length) return;
    Both<typename ThreadGroup::Chunk> held[ThreadGroup::held];
    QC_UNROLL
    for (int h = 0; h < ThreadGroup::held; ++h) {
      const Vector head = source.row(token, first + smaller(h, count - 1));
      held[h] = {cg.load(head, column / 2), cg.load(head, (column + length) / 2)};
    }
    QC_UNROLL
    for (int h = 0; h < ThreadGroup::held; ++h) {
      if (h >= count) break;
      store(h, column / 2, held[h].first);
      store(h, (column + length) / 2, held[h].second);
    }
  }
};

}  // namespace qc::serving
