// Lets Hopper's copy engine read the heads of a tensor.
#pragma once

#include <quixicore/sdk/cuda/tensor_map.hpp>

#include "problems.hpp"

namespace qc::attention {

inline constexpr int widest_hopper_head = 128;

inline const char* hopper_obstacle(int head_length) {
  return head_length > widest_hopper_head || head_length % 8 != 0 ? "takes only heads of 8, 16, ... 128"
                                                                  : nullptr;
}

// The engine takes neither a misaligned view nor one whose axes repeat or run backwards.
inline bool can_map(const StoredRows& rows, const Batch& batch, int heads) {
  const int64_t extents[] = {batch.offsets.present() ? 1 : batch.count, batch.tokens, heads};
  for (int axis = 0; axis < 3; ++axis) {
    if (extents[axis] == 0 || (extents[axis] > 1 && rows.data.strides[axis] <= 0)) return false;
  }
  return rows.aligned;
}

inline TensorMap map_heads(int32_t gpu, const StoredRows& rows, const Batch& batch, int heads, int box_rows) {
  const auto stride = [&](int axis) { return larger<int64_t>(rows.data.strides[axis], 16); };
  return make_stack_map(gpu, {{rows.data.data, 2, batch.tokens, rows.length, stride(1), box_rows},
                              {heads, batch.offsets.present() ? 1 : batch.count},
                              {stride(2), stride(0)}});
}

}  // namespace qc::attention
