#pragma once

#include <kernels/rowwise/job.hpp>
#include <quixicore/sdk/activations.hpp>

namespace qc::kernels {

QC_HD float sigmoid(float x) { return 1 / (1 + exponential(-x)); }
QC_HD float silu(float x) { return Activation{Activation::Kind::sigmoid_weighted, 1}(x); }
QC_HD float softplus(float x) { return x > 20 ? x : log1pf(expf(x)); }

}  // namespace qc::kernels
