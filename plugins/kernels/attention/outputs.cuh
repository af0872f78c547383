// Writes 16 rows of o, and their lse.
#pragma once

#include <kernels/attention/softmax.cuh>
#include <kernels/common/quads.cuh>

namespace qc::kernels {

// Every lane calls store(place, half, factor) for its two rows, which need not exist.
template <bool Plain, class Store>
QC_DEVICE void finish_rows(const AttentionProblem& problem, const QueryRows& rows, int first_row,
                           const RunningSoftmax& softmax, Store store) {
  const float value_scale = Plain ? 1 : problem.v.head_scale(rows.kv_head, problem.faults, "v_scale");
  QC_UNROLL
  for (int half = 0; half < 2; ++half) {
    const RowPlace place = rows.place(problem, first_row + acc_row(half));
    const RowTotal total = softmax.mass(half).with_sink(problem.scoring.sink(place.head));
    store(place, half, total.factor * value_scale);
    if (place.exists() && problem.lse.present() && lane_index() % 4 == 0) problem.log_sum(place) = total.lse;
  }
}

template <class T, bool Plain, bool AnyDtype, int Count>
QC_DEVICE void store_outputs(const AttentionProblem& problem, const QueryRows& rows, int first_row,
                             const RunningSoftmax& softmax, const float (&acc)[Count]) {
  finish_rows<Plain>(problem, rows, first_row, softmax, [&](RowPlace place, int half, float factor) {
    if (!place.exists()) return;
    if constexpr (AnyDtype) {
      store_acc_as_any<Plain>(problem.output(place), problem.v.length, acc, half, factor);
    } else {
      store_acc<T, Plain>(problem.output(place).data, problem.v.length, acc, half, factor);
    }
  });
}

template <bool Plain>
QC_DEVICE void store_outputs_without_keys(const AttentionProblem& problem, const QueryRows& rows,
                                          int first_row, const RunningSoftmax& softmax) {
  finish_rows<Plain>(problem, rows, first_row, softmax, [&](RowPlace place, int /*half*/, float factor) {
    QC_ROLLED
    for (int column = lane_index() % 4; place.exists() && column < problem.v.length; column += 4)
      problem.output(place).put(column, 0 * factor);  // which is NaN after a fault
  });
}

// As store_outputs, for aligned rows. A lane's own pairs would fill only half of each sector that they touch.
template <class T, bool Plain, bool AnyDtype, int Count>
QC_DEVICE void store_aligned_outputs(const AttentionProblem& problem, const QueryRows& rows, int first_row,
                                     const RunningSoftmax& softmax, const float (&acc)[Count]) {
  finish_rows<Plain>(problem, rows, first_row, softmax, [&](RowPlace place, int half, float factor) {
    char* const row = problem.output(place).data;
    const auto has_chunk = [&](int chunk) {
      return place.exists() && (Plain || chunk * chunk_length < problem.v.length);
    };
    const auto value = [&](int chunk, int i) { return acc[4 * chunk + 2 * half + i] * factor; };
    const auto store_as = [&]<class Pair>(Pair) {
      QC_UNROLL
      for (int first = 0; first < Count / 4; first += 4) {
        uint32_t pairs[4];
        QC_UNROLL
        for (int i = 0; i < 4; ++i) pairs[i] = Pair::pack(value(first + i, 0), value(first + i, 1));
        transpose_in_quad(pairs);
        const int own = first + lane_index() % 4;
        if (has_chunk(own)) reinterpret_cast<uint4*>(row)[own] = {pairs[0], pairs[1], pairs[2], pairs[3]};
      }
    };
    if (!AnyDtype || problem.o.dtype == T::dtype) return store_as(T{});
    if (problem.o.dtype != QC_F32) return store_as(std::conditional_t<T::dtype == QC_F16, BF16, F16>{});
    QC_UNROLL
    for (int chunk = 0; chunk < Count / 4; ++chunk) {
      if (has_chunk(chunk))
        reinterpret_cast<float2*>(row)[4 * chunk + lane_index() % 4] = {value(chunk, 0), value(chunk, 1)};
    }
  });
}

}  // namespace qc::kernels
