// Telling the caches what will be read soon, and what will not be read again.
#pragma once

#include <quixicore/sdk/cuda/shared.cuh>

namespace qc::sdk {

// Asks for the 128 bytes around an address.
QC_DEVICE void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// A kernel's first look at each line of its parameters is slow. This takes them all at once, so call it
// before waiting for the previous kernel. The pause only keeps the loads from being dropped.
template <class Parameter>
QC_DEVICE void prefetch_parameter(const Parameter& parameter) {
  uint32_t mixed = 0;
  QC_UNROLL
  for (size_t word = 0; word < sizeof parameter / 4; word += 8)
    mixed ^= reinterpret_cast<const uint32_t*>(&parameter)[word];
  if (mixed == 0x9E3779B9U) __nanosleep(1);
}

// By a whole warp. It hides that a part of the address is the same in all lanes, since ptxas 13.0 would then
// make an illegal instruction of stream_async.
QC_DEVICE uint32_t lane_address(uint32_t address) { return __shfl_sync(~0U, address, threadIdx.x % 32); }

// As copy_async, for data that is read once. Of the 16 bytes it reads `bytes`, and clears the rest. `to`
// comes from lane_address.
QC_DEVICE void stream_async(uint32_t to, const void* from, int bytes) {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(to), "l"(from),
               "r"(bytes), "l"(policy)
               : "memory");
}

}  // namespace qc::sdk
