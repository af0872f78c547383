// Telling L2 what will be read soon, and what will not be read again.
#pragma once

#include <quixicore/sdk/cuda/shared.cuh>

namespace qc::sdk {

// Asks for the 128 bytes around an address.
QC_DEVICE void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

// As copy_async, for data that is read once. Of the 16 bytes it reads `bytes`, and clears the rest.
QC_DEVICE void stream_async(uint32_t to, const void* from, int bytes) {
  uint64_t policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(to), "l"(from),
               "r"(bytes), "l"(policy)
               : "memory");
}

}  // namespace qc::sdk
