// What the hosts of the attention kernels share.
#pragma once

#include <kernels/attention/problem.hpp>
#include <kernels/common/variants.hpp>
#include <quixicore/sdk/cuda/launch.hpp>

namespace qc::kernels {

// A warp has accumulators for no more columns.
inline constexpr int widest_values = 256;

// Calls body with the least of those widths that holds a head, as a std::integral_constant.
template <int Width, int... Wider, class Body>
auto with_width(int length, Body body) {
  if (length <= Width) return body(std::integral_constant<int, Width>{});
  if constexpr (sizeof...(Wider) > 0) {
    return with_width<Wider...>(length, body);
  } else {
    throw Error(QC_NOT_IMPLEMENTED, "a head has " + std::to_string(length) +
                                        " values; this kernel takes heads of at most " +
                                        std::to_string(Width));
  }
}

// The parts of all KV heads. See PartOfHead.
inline int count_parts(const AttentionProblem& problem, const Batch& cut, int rows_per_token,
                       int rows_per_part) {
  const int parts = Arguments::checked_extent("the count of tiles", cut.parts(rows_per_token, rows_per_part));
  return Arguments::checked_extent("the count of tiles", int64_t{parts} * problem.kv_heads);
}

// Sets the kernel's variant and reason. The last two are those of tile_sm90; see Candidate.
inline bool chooses_hopper(const Planning& planning, Kernel& kernel, int compiled_arch, const char* obstacle,
                           const char* drawback = nullptr) {
  if (compiled_arch != 90) obstacle = unless_hopper(compiled_arch);
  choose_variant(planning.text("variant"), {{"tile_sm90", obstacle, drawback}, {"tile_sm80"}})
      .explain(kernel);
  return kernel.variant == "tile_sm90";
}

}  // namespace qc::kernels
