#pragma once

#include <kernels/rowwise/job.hpp>

namespace qc::kernels {

QC_HD float sigmoid(float x) { return 1 / (1 + exponential(-x)); }
QC_HD float silu(float x) { return x * sigmoid(x); }

}  // namespace qc::kernels
