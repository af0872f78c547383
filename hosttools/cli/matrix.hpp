// Checks on a matrix that come before any kernel, so that they read the same on every device.
#pragma once

#include <span>

#include "cli/catalog.hpp"
#include "common/weights.hpp"

namespace qc::cli {

int64_t format_number(const Json& format, const char* key);

// Why that many rows and columns are not whole blocks of the format; empty when they are.
std::string block_misfit(const Json& format, int64_t rows, int64_t cols);

// The same, followed by the formats that would do, the nearest in size first.
std::string explain_misfit(const Catalog& catalog, const Json& format, int64_t rows, int64_t cols);

// The first NaN or infinity, as "NaN at row 2, column 5 (counting from 0)"; empty when there is none.
// `first` is the place of values[0] in the matrix.
std::string find_non_finite(std::span<const float> values, int64_t cols, int64_t first = 0);

// The values of an f32 tensor on the CPU.
std::span<const float> floats_of(const Tensor& tensor);

}  // namespace qc::cli
