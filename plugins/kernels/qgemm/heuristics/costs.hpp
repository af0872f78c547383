// Each main loop lists the launch shapes that fit the GPU, and estimates each one's time in SM cycles. Only
// the estimates' proportions matter.
#pragma once

#include <functional>

#include <kernels/qgemm/heuristics/choice.hpp>

namespace qc::kernels {

template <class Config>
using Offer = std::function<void(const Config& config, double cycles)>;

void list_stream_configs(const GemmRequest& request, const Target& target, bool hopper,
                         const Offer<StreamConfig>& offer);
void list_ampere_configs(const GemmRequest& request, const Target& target, const Offer<AmpereConfig>& offer);
void list_hopper_configs(const GemmRequest& request, const Target& target, const Offer<HopperConfig>& offer);

// Limits that overlap imperfectly: close to the largest, and more when several are near it.
template <class... Cycles>
double overlapped(Cycles... cycles) {
  return std::sqrt(std::sqrt((... + (static_cast<double>(cycles) * cycles * cycles * cycles))));
}

// The most that each of `blocks` blocks on one SM can have. The driver keeps 1 KiB for each.
inline int shared_budget(const Target& target, int blocks) {
  return smaller(target.shared_bytes_per_block, target.shared_bytes_per_multiprocessor / blocks - 1024);
}

// Formats with 256-weight blocks spend more instructions on their sub-scales.
inline bool has_sub_scales(const Geometry& geometry) { return geometry.k_tiles_per_k_block() > 1; }

}  // namespace qc::kernels
