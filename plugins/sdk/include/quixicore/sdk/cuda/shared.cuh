// Moving data into and out of shared memory, which is addressed by 32-bit offsets.
#pragma once

#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::sdk {

QC_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// The block's dynamic shared memory, aligned for the 128-byte swizzle if the kernel has no static shared
// memory. This form holds no register, and single lanes may ask for it.
QC_DEVICE uint8_t* dynamic_shared_symbol() {
  extern __shared__ __align__(1024) uint8_t all_dynamic_shared[];
  return all_dynamic_shared;
}

// The same, for a whole warp. The shuffle keeps ptxas from working the address out again, slowly, in loops.
QC_DEVICE uint8_t* dynamic_shared() {
  return static_cast<uint8_t*>(
      __cvta_shared_to_generic(static_cast<uint32_t>(uniform(shared_address(dynamic_shared_symbol())))));
}

// Four 8 x 8 matrices of 16-bit values. Lane 8i + r gives the address of row r of matrix i.
QC_DEVICE void load_matrices(uint32_t (&matrices)[4], uint32_t row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(row_address)
               : "memory");
}

// As load_matrices, with each matrix transposed.
QC_DEVICE void load_transposed_matrices(uint32_t (&matrices)[4], uint32_t row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(matrices[0]), "=r"(matrices[1]), "=r"(matrices[2]), "=r"(matrices[3])
               : "r"(row_address)
               : "memory");
}

// Starts a copy of 16 bytes, or writes zeros without reading when `valid` is false.
QC_DEVICE void copy_async(uint32_t to, const void* from, bool valid = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid ? 16 : 0)
               : "memory");
}

// The same for 4 bytes.
QC_DEVICE void copy_word_async(uint32_t to, const void* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(from) : "memory");
}

QC_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most `Pending` of this thread's committed groups are unfinished.
template <int Pending>
QC_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

// A thread must not end while its copies are in flight.
QC_DEVICE void wait_for_all_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// A barrier for some of a block's warps. Id 0 is that of __syncthreads.
template <int Id>
QC_DEVICE void sync_threads(int threads) {
  asm volatile("bar.sync %0, %1;" ::"n"(Id), "r"(threads) : "memory");
}

// Counts towards a barrier at which other warps wait with sync_threads, and goes on.
template <int Id>
QC_DEVICE void signal_threads(int threads) {
  asm volatile("bar.arrive %0, %1;" ::"n"(Id), "r"(threads) : "memory");
}

// Orders this thread's shared-memory accesses before later ones by the copy engine or wgmma.
QC_DEVICE void fence_async_proxy() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

}  // namespace qc::sdk
