// Tensor-core steps on values that a kernel has computed, such as a state or scores. Those may pass f16's
// range, so beside f16 inputs they go in as tf32, which has f16's precision and f32's range.
#pragma once

#include <quixicore/sdk/cuda/floats.cuh>
#include <quixicore/sdk/cuda/tiles.cuh>

namespace qc::kernels::recurrent {
using namespace sdk;

template <class T>
inline constexpr bool computes_in_tf32 = T::dtype == QC_F16;

QC_DEVICE uint32_t as_tf32(float value) {
  uint32_t bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

// Operand A or B, 16 by 16. Its values are in the order of the pairs of a 16-bit operand.
template <class T>
struct Fragment {
  uint32_t words[computes_in_tf32<T> ? 8 : 4];

  // Of value(0) to value(7).
  template <class Value>
  QC_DEVICE static Fragment of(Value value) {
    Fragment made;
    QC_UNROLL
    for (int i = 0; i < sizeof words / 4; ++i)
      made.words[i] =
          computes_in_tf32<T> ? as_tf32(value(i)) : T::pack(value(2 * i % 8), value((2 * i + 1) % 8));
    return made;
  }

  template <int Count>
  QC_DEVICE static Fragment of_acc(const float (&acc)[Count], int group) {
    return of([&](int i) { return acc[8 * group + i]; });
  }

  // Operand B from a tile of inputs, whose rows are the columns of the result, or else the steps of the sum.
  template <bool RowsAreSteps, int Width>
  QC_DEVICE static Fragment load(SharedTile<Width> corner) {
    const int lane = lane_index();
    uint32_t pairs[4];
    if constexpr (RowsAreSteps) {
      load_transposed_matrices(pairs, corner.from(lane % 16, lane / 16 * 8).address());
    } else {
      load_matrices(pairs, corner.from(lane % 8 + lane / 16 * 8, lane / 8 % 2 * 8).address());
    }
    Fragment made;
    QC_UNROLL
    for (int i = 0; i < sizeof words / 4; ++i)
      made.words[i] = computes_in_tf32<T> ? float_bits(half_of<T>(pairs[i / 2], i % 2)) : pairs[i % 4];
    return made;
  }
};

// Adds a * b to a group of sixteen columns of accumulators.
template <class T, int Count>
QC_DEVICE void add_fragments(float (&acc)[Count], int group, const Fragment<T>& a, const Fragment<T>& b) {
  if constexpr (computes_in_tf32<T>) {
    // The two halves of each pair are the steps t and t + 4 of a tf32 instruction.
    QC_UNROLL
    for (int i = 0; i < 4; ++i) {
      float* own = acc + 8 * group + i / 2 * 4;
      const uint32_t* left = a.words + i % 2 * 4;
      asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
          "{%0, %1, %2, %3};"
          : "+f"(own[0]), "+f"(own[1]), "+f"(own[2]), "+f"(own[3])
          : "r"(left[0]), "r"(left[2]), "r"(left[1]), "r"(left[3]), "r"(b.words[2 * i]),
            "r"(b.words[2 * i + 1]));
    }
  } else {
    add_product<T>(acc, group, a.words, b.words);
  }
}

// 64 by 64 computed values in shared memory, of which those above the diagonal are zero.
template <class T>
struct Triangle {
  static constexpr int value_bytes = computes_in_tf32<T> ? 4 : 2;
  static constexpr int row_bytes = 64 * value_bytes;
  static constexpr int stride = 72 * value_bytes;
  static constexpr int size = 64 * stride;

  uint8_t* bytes;

  // An even column and the next, of a row that may be in any memory.
  QC_DEVICE static void put_pair(uint8_t* row, int column, float first, float second) {
    if constexpr (computes_in_tf32<T>) {
      *reinterpret_cast<uint2*>(row + 4 * column) = {as_tf32(first), as_tf32(second)};
    } else {
      *reinterpret_cast<uint32_t*>(row + 2 * column) = T::pack(first, second);
    }
  }

  // accumulators += weights * transpose(this)
  QC_DEVICE void add_weighted(float (&acc)[32], const float (&weights)[32]) const {
    QC_UNROLL
    for (int step = 0; step < 4; ++step) {
      const auto left = Fragment<T>::of_acc(weights, step);
      QC_UNROLL
      for (int group = step; group < 4; ++group) add_fragments(acc, group, left, fragment(group, step));
    }
  }

 private:
  QC_DEVICE Fragment<T> fragment(int group, int step) const {
    if constexpr (computes_in_tf32<T>) {
      Fragment<T> made;
      QC_UNROLL
      for (int i = 0; i < 4; ++i) {
        const auto pair = *reinterpret_cast<const uint2*>(bytes + (16 * group + acc_row(i / 2)) * stride +
                                                          4 * (16 * step + acc_column(i % 2 * 4)));
        made.words[2 * i] = pair.x;
        made.words[2 * i + 1] = pair.y;
      }
      return made;
    } else {
      return Fragment<T>::template load<false>(SharedTile<64>{bytes}.from(16 * group, 16 * step));
    }
  }
};

}  // namespace qc::kernels::recurrent
