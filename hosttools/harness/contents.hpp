// Seeded contents for a tensor, of the kind that its declaration asks for.
#pragma once

#include "common/numbers.hpp"
#include "harness/declaration.hpp"

namespace qc::harness {

// `names` are the values of those in the parameter's limit.
host::Bytes tensor_contents(const Parameter& parameter, const Tensor& shape, const Numbers& names,
                            float positive_size, uint64_t seed);

}  // namespace qc::harness
