// Hopper's warpgroup matrix instruction. Four warps multiply 64 rows of A, held in registers as for
// mma.sync, by N rows of B in shared memory. It runs asynchronously:
//
//   wgmma_fence(); wgmma(...); wgmma(...); wgmma_commit(); ...other work...; wgmma_wait<0>();
//
// A's registers and the accumulators must be left alone until the wait. Needs the sm_90a target.
#pragma once

#include <quixicore/sdk/cuda/pairs.cuh>

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace qc::sdk {

QC_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
QC_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
QC_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from reading accumulators before the wait that precedes this.
template <int Count>
QC_DEVICE void pin_acc(float (&acc)[Count]) {
  QC_UNROLL
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(acc[i])::"memory");
}

// Moves registers between the warpgroups of a block. All four warps call it.
template <int Registers>
QC_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
QC_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// Describes rows of 128 bytes with the 128-byte swizzle, as copy_box leaves them at a multiple of 1024.
// Add 32 to the address for each step along the row.
QC_DEVICE uint64_t swizzled_operand(uint32_t address) {
  constexpr uint64_t eight_rows_apart = uint64_t{1024 / 16} << 32;
  constexpr uint64_t swizzle_128_bytes = uint64_t{1} << 62;
  return swizzle_128_bytes | eight_rows_apart | (address & 0x3FFFF) / 16;
}

// PTX wants every register spelt out.
#define QC_ACC_4 "%0, %1, %2, %3"
#define QC_ACC_8 QC_ACC_4 ", %4, %5, %6, %7"
#define QC_ACC_16 QC_ACC_8 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define QC_ACC_32 QC_ACC_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define QC_ACC_64                                                                                     \
  QC_ACC_32                                                                                           \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, " \
  "%51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define QC_ACC_128                                                                                    \
  QC_ACC_64                                                                                           \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, " \
  "%83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, " \
  "%102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, "  \
  "%118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define QC_BIND_4(c, s, i) c(s[i]), c(s[i + 1]), c(s[i + 2]), c(s[i + 3])
#define QC_BIND_8(c, s, i) QC_BIND_4(c, s, i), QC_BIND_4(c, s, i + 4)
#define QC_BIND_16(c, s, i) QC_BIND_8(c, s, i), QC_BIND_8(c, s, i + 8)
#define QC_BIND_32(c, s, i) QC_BIND_16(c, s, i), QC_BIND_16(c, s, i + 16)
#define QC_BIND_64(c, s, i) QC_BIND_32(c, s, i), QC_BIND_32(c, s, i + 32)
#define QC_BIND_128(c, s, i) QC_BIND_64(c, s, i), QC_BIND_64(c, s, i + 64)

#define QC_WGMMA_ONE(Type, Sum, constraint, suffix, tail, n, count, operands, keep_operand)                \
  QC_DEVICE void wgmma(Type, Sum(&acc)[count], const uint32_t(&a)[4], uint64_t b, bool keep) {             \
    asm volatile("{.reg .pred keep; setp.ne.b32 keep, " keep_operand                                       \
                 ", 0; wgmma.mma_async.sync.aligned.m64n" #n suffix " {" QC_ACC_##count "}, " operands     \
                                                                                        ", keep" tail ";}" \
                 : QC_BIND_##count(constraint, acc, 0)                                                     \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(static_cast<int>(keep)));       \
  }
#define QC_WGMMA(n, count, operands, keep_operand)                                                 \
  QC_WGMMA_ONE(F16, float, "+f", "k16.f32.f16.f16", ", 1, 1, 0", n, count, operands, keep_operand) \
  QC_WGMMA_ONE(BF16, float, "+f", "k16.f32.bf16.bf16", ", 1, 1, 0", n, count, operands, keep_operand)

// wgmma(T{}, accumulators, a, b, keep): accumulators = a * transpose(b) + (keep ? accumulators : 0), with N /
// 2 accumulators in each lane. Start with keep = false: zeroing the accumulators by assignment makes ptxas
// serialise the instructions.
QC_WGMMA(8, 4, "{%4, %5, %6, %7}, %8", "%9")
QC_WGMMA(16, 8, "{%8, %9, %10, %11}, %12", "%13")
QC_WGMMA(32, 16, "{%16, %17, %18, %19}, %20", "%21")
QC_WGMMA(64, 32, "{%32, %33, %34, %35}, %36", "%37")
QC_WGMMA(128, 64, "{%64, %65, %66, %67}, %68", "%69")
QC_WGMMA(256, 128, "{%128, %129, %130, %131}, %132", "%133")

// With this in place of T, wgmma gives a * b, where the rows of b are the steps of the sum.
template <class T>
struct Untransposed {};

// Describes such a b: boxes of 64 columns that lie `box_bytes` apart. Add 2048 to the address for each step.
QC_DEVICE uint64_t untransposed_operand(uint32_t address, int box_bytes) {
  return swizzled_operand(address) | static_cast<uint64_t>(box_bytes / 16) << 16;
}

#define QC_WGMMA_UNTRANSPOSED(n, count, operands, keep_operand)                                       \
  QC_WGMMA_ONE(Untransposed<F16>, float, "+f", "k16.f32.f16.f16", ", 1, 1, 1", n, count, operands,    \
               keep_operand)                                                                          \
  QC_WGMMA_ONE(Untransposed<BF16>, float, "+f", "k16.f32.bf16.bf16", ", 1, 1, 1", n, count, operands, \
               keep_operand)

QC_WGMMA_UNTRANSPOSED(64, 32, "{%32, %33, %34, %35}, %36", "%37")
QC_WGMMA_UNTRANSPOSED(128, 64, "{%64, %65, %66, %67}, %68", "%69")
QC_WGMMA_UNTRANSPOSED(256, 128, "{%128, %129, %130, %131}, %132", "%133")

#define QC_WGMMA_SHARED(Type, suffix)                                                                     \
  QC_DEVICE void wgmma(Type, float(&acc)[32], uint64_t a, uint64_t b, bool keep) {                        \
    asm volatile("{.reg .pred keep; setp.ne.b32 keep, %34, 0; wgmma.mma_async.sync.aligned.m64n64" suffix \
                 " {" QC_ACC_32 "}, %32, %33, keep, 1, 1, 0, 0;}"                                         \
                 : QC_BIND_32("+f", acc, 0)                                                               \
                 : "l"(a), "l"(b), "r"(static_cast<int>(keep)));                                          \
  }

// The same for 64 rows of b, where a is a swizzled_operand too.
QC_WGMMA_SHARED(F16, "k16.f32.f16.f16")
QC_WGMMA_SHARED(BF16, "k16.f32.bf16.bf16")

}  // namespace qc::sdk
#endif
