#pragma once

#include "weights.hpp"

namespace qc::ggml {

// The tensor as stock may use it: in its own layout, and in stock's buffer.
ggml_tensor as_stock(const ggml_tensor* tensor, Access access);

}  // namespace qc::ggml
