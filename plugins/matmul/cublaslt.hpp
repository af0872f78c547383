// Large products through cuBLASLt, where that library is installed. It is loaded on demand, never linked.
#pragma once

#include <quixicore/sdk/cuda/launch.hpp>

#include "operations.hpp"

namespace qc::matmul {

// Wraps `native`, which keeps the products that cuBLASLt cannot take or that are too small to gain.
std::unique_ptr<Multiplier> with_cublaslt(const Planning& planning, const Product& planned, Kernel& kernel,
                                          std::unique_ptr<Multiplier> native);

// Reports a product's two scales if they are invalid.
KernelAddress<Product> scale_checking_kernel();

}  // namespace qc::matmul
