// Descriptors of packed weights: their sizes, layout tags and planes.
#pragma once

#include "handles.hpp"
#include "memory.hpp"

namespace qc::core {

// Checks the struct's size, that it names a format, and the extents.
const qc_weights& checked_weights(const qc_weights* weights, const char* name);

void check_whole_blocks(const registry::Format& format, const char* name, int64_t rows, int64_t cols);

// Of all experts: prepared when there is `code`, and otherwise canonical.
uint64_t weights_bytes(const registry::Format& format, const qc_format* code, const qc_weights& weights);

void describe_plane(const registry::Format& format, const qc_weights& weights, const std::string& plane,
                    qc_tensor& tensor);

// Weights as a kernel sees them.
struct WeightsView {
  qc_weights weights;
  std::array<qc_arg, registry::kMaxPlanes> plane_args;
  std::array<qc_tensor, registry::kMaxPlanes> planes;
};

// Checks all that a run needs of checked_weights() but their shape, and fills in `view`.
void add_weights(const Parameter& parameter, const FormatUse& use, const qc_weights& weights,
                 WeightsView& view, Footprint& footprint);

}  // namespace qc::core
