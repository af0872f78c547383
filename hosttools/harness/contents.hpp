// Seeded contents for a tensor, of the kind that its declaration asks for.
#pragma once

#include "common/numbers.hpp"
#include "harness/declaration.hpp"

namespace qc::harness {

// One element. An integer must be exact as a double.
host::Bytes element_bytes(double value, qc_dtype dtype);
// Of a signed type.
int64_t integer_at(const host::Bytes& bytes, qc_dtype dtype, size_t element);

// `names` are the values of those in the parameter's limit.
host::Bytes tensor_contents(const Parameter& parameter, const Tensor& shape, const Numbers& names,
                            float positive_size, uint64_t seed);

}  // namespace qc::harness
