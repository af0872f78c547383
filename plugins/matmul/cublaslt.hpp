// Large products through cuBLASLt, where that library is installed. It is loaded on demand, never linked.
#pragma once

#include "operations.hpp"

namespace qc::matmul {

// Wraps `native`, which keeps the products that cuBLASLt cannot take or that are too small to gain.
std::unique_ptr<Multiplier> with_cublaslt(const Planning& planning, const Product& planned, Kernel& kernel,
                                          std::unique_ptr<Multiplier> native);

// A kernel of one thread, which takes a Product and reports its two scales if they are invalid.
const void* scale_checking_kernel();

}  // namespace qc::matmul
