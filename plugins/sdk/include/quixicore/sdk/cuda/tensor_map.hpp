// The descriptor through which Hopper's copy engine reads boxes of a matrix.
#pragma once

#include <cstdint>

namespace qc::sdk {

// A CUtensorMap. Pass it to a kernel as a __grid_constant__ parameter.
struct alignas(64) TensorMap {
  uint8_t opaque[128];
};

inline constexpr int box_row_bytes = 128;

// A row-major matrix that is read in boxes of `box_rows` rows by 128 bytes, which land in shared memory
// with the 128-byte swizzle.
struct BoxedMatrix {
  const void* data;   // aligned to 16 bytes
  int element_bytes;  // 1 or 2
  int64_t rows;
  int64_t cols;
  int64_t row_stride_bytes;  // a multiple of 16
  int box_rows;              // at most 256
};

// Such matrices along two more axes. Rows past the end of one read as zeros.
struct BoxedStack {
  BoxedMatrix first;
  int64_t counts[2];        // the inner axis, then the outer
  int64_t stride_bytes[2];  // multiples of 16
};

// Quick enough for every run. Throws qc::Error.
TensorMap make_tensor_map(int32_t gpu, const BoxedMatrix& matrix);
TensorMap make_stack_map(int32_t gpu, const BoxedStack& stack);

}  // namespace qc::sdk
