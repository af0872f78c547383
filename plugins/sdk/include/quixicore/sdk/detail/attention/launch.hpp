// What the hosts of the attention kernels share.
#pragma once

#include <quixicore/sdk/cuda/launch.hpp>
#include <quixicore/sdk/detail/attention/problem.hpp>

namespace qc::sdk::detail {

// Calls body with the least of those widths that holds a head, as a std::integral_constant.
template <int Width, int... Wider, class Body>
auto with_width(int length, Body body) {
  if (length <= Width) return body(std::integral_constant<int, Width>{});
  if constexpr (sizeof...(Wider) > 0) {
    return with_width<Wider...>(length, body);
  } else {
    throw Error(QC_NOT_IMPLEMENTED, "D is " + std::to_string(length) +
                                        "; this kernel takes heads of at most " + std::to_string(Width));
  }
}

// The parts of all KV heads. See PartOfHead.
inline int count_parts(const AttentionProblem& problem, const Batch& cut, int rows_per_token,
                       int rows_per_part) {
  const int parts = Arguments::checked_extent("the count of tiles", cut.parts(rows_per_token, rows_per_part));
  return Arguments::checked_extent("the count of tiles", int64_t{parts} * problem.kv_heads);
}

// Sets the kernel's variant and reason. An obstacle rules wgmma out; a drawback only keeps it from being the
// default.
inline bool chooses_hopper(const Planning& planning, Kernel& kernel, int compiled_arch, const char* obstacle,
                           const char* drawback = nullptr) {
  const std::string asked = planning.text("variant");
  if (compiled_arch != 90) obstacle = "wgmma needs an sm_90 GPU, and a build for it";
  if (asked == "tile_sm90" && obstacle != nullptr) throw Error(QC_NOT_IMPLEMENTED, obstacle);
  if (obstacle == nullptr) obstacle = drawback;
  if (asked != "auto") {
    kernel.variant = asked;
    kernel.reason = "the caller asked for it";
  } else {
    kernel.variant = obstacle == nullptr ? "tile_sm90" : "tile_sm80";
    kernel.reason = obstacle == nullptr ? "wgmma is the faster" : obstacle;
  }
  return kernel.variant == "tile_sm90";
}

}  // namespace qc::sdk::detail
