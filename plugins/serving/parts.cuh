// A part is some query heads' attention to some of their keys. Workers store parts, and others join them.
#pragma once

#include <kernels/attention/softmax.cuh>

namespace qc::serving {
using namespace kernels;

struct Part {
  RowMass* masses;
  float* first_acc;
  int stride;
  int rows;

  [[nodiscard]] QC_DEVICE float* acc(int row) const { return first_acc + row * stride; }

  // For that many halves of the 16 rows from first_row on.
  template <int Halves = 2>
  QC_DEVICE void store_masses(const RunningSoftmax& softmax, int first_row = 0) const {
    QC_UNROLL
    for (int half = 0; half < Halves; ++half) {
      const RowMass mass = softmax.mass(half);
      if (first_row + acc_row(half) < rows && lane_index() % 4 == 0) masses[first_row + acc_row(half)] = mass;
    }
  }

  // For accumulators that are the columns from first_column on.
  template <int Count>
  QC_DEVICE void store_acc(const float (&given)[Count], int first_row = 0, int first_column = 0) const {
    QC_UNROLL
    for (int half = 0; half < 2; ++half) {
      if (first_row + acc_row(half) >= rows) continue;
      float* to = acc(first_row + acc_row(half)) + first_column + acc_column(0);
      QC_UNROLL
      for (int e = 2 * half; e < Count; e += 4)
        *reinterpret_cast<float2*>(to + e / 4 * 8) = {given[e], given[e + 1]};
    }
  }
};

inline constexpr int merged_columns = 128;

// Four columns, summed over some parts with the weights that their masses give.
struct alignas(16) Merged {
  float4 acc{};
  RowMass mass;

  // Takes in part(first), part(first + step) and so on.
  template <class Part>
  QC_DEVICE void add_all(int first, int step, int end, Part part) {
    QC_ROLLED
    for (; first + 2 * step < end; first += 8 * step) add<8>(first, step, end, part);
    if (first < end) add<2>(first, step, end, part);
  }

  // That many, which are all loaded before any is needed.
  template <int Count, class Part>
  QC_DEVICE void add(int first, int step, int end, Part part) {
    Merged others[Count];
    float most = mass.largest;
    QC_UNROLL
    for (int i = 0; i < Count; ++i) {
      others[i] = part(smaller(first + i * step, end - 1));
      most = fmaxf(most, others[i].mass.largest);
    }
    const float base = most == -INFINITY ? 0 : most;
    Merged joined{{}, {most}};
    const auto take = [&](const Merged& one) {
      const float by = quick_exp2((one.mass.largest - base) * log2_of_e);
      joined.acc = {fmaf(by, one.acc.x, joined.acc.x), fmaf(by, one.acc.y, joined.acc.y),
                    fmaf(by, one.acc.z, joined.acc.z), fmaf(by, one.acc.w, joined.acc.w)};
      joined.mass.total = fmaf(by, one.mass.total, joined.mass.total);
    };
    take(*this);
    QC_UNROLL
    for (int i = 0; i < Count; ++i) {
      if (first + i * step < end) take(others[i]);
    }
    *this = joined;
  }

  // As many of the columns from `column` on as a row of that length has.
  QC_DEVICE void store(Vector row, int column, int length, float factor) const {
    float4 values{acc.x * factor, acc.y * factor, acc.z * factor, acc.w * factor};
    if (row.dtype != QC_F32 && reinterpret_cast<uintptr_t>(row.data) % 8 == 0 && column + 4 <= length) {
      const auto pack = [&](float a, float b) {
        return row.dtype == QC_F16 ? F16::pack(a, b) : BF16::pack(a, b);
      };
      reinterpret_cast<uint2*>(row.data)[column / 4] = {pack(values.x, values.y), pack(values.z, values.w)};
      return;
    }
    QC_ROLLED
    for (int at = column; at < smaller(column + 4, length); ++at) {
      row.put(at, values.x);
      values = {values.y, values.z, values.w};
    }
  }
};

}  // namespace qc::serving
