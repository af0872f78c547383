#include "prefill.hpp"

#include <kernels/attention/launch_sm90.cuh>
#include <kernels/attention/tile_sm80.cuh>

#include "decoded_keys_sm90.cuh"
#include "paged_keys_sm90.cuh"

namespace qc::serving {
namespace {

const char* hopper_obstacle(const StoredRows& k) {
  if (k.is_packed())
    return k.length == 64 || k.length % 128 == 0 ? nullptr : "takes only packed heads of 64, 128 and 256";
  return k.length % chunk_length == 0 ? nullptr : "takes only heads that are multiples of 8";
}

}  // namespace

Prefill plan_prefill(const Planning& planning, const AttentionProblem& planned, Kernel& kernel) {
  const AmpereAttention<CachedKeys> ampere(planning, planned);
  HopperForward plain, general;
  if (chooses_hopper(planning, kernel, ampere.compiled_arch(), hopper_obstacle(planned.k))) {
    with_width<64, 128, 256>(planned.q.length, [&](auto width) {
      constexpr int Width = decltype(width)::value;
      if (planned.k.format == KvFormat::plain) {
        plain = HopperForward::plan<PagedKeys<Width, true>>(planning, planned);
        general = HopperForward::plan<PagedKeys<Width, false>>(planning, planned);
      } else if (planned.k.is_packed()) {
        general = HopperForward::plan<DecodedKeys<Width, true>>(planning, planned);
      } else {
        general = HopperForward::plan<DecodedKeys<Width, false>>(planning, planned);
      }
    });
  }
  return [=](const Call& call, const AttentionProblem& problem) {
    if (!plain.try_launch(call, problem) && !general.try_launch(call, problem)) ampere.launch(call, problem);
  };
}

}  // namespace qc::serving
