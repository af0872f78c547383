// The integer tensor cores: signed 8-bit operands, 32 to a step, and 32-bit accumulators that wrap.
#pragma once

#include <quixicore/sdk/cuda/wgmma_sm90.cuh>

namespace qc::sdk {

// accumulators[16 x 8] += a[16 x 32] * b[32 x 8]. The registers lie as for 16-bit operands, with four values
// in each.
QC_DEVICE void mma_int8(int32_t* acc, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+r"(acc[0]), "+r"(acc[1]), "+r"(acc[2]), "+r"(acc[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// result[16 x 8] = a[16 x 16] * b[16 x 8], all in pairs of f16, for making an operand.
QC_DEVICE void mma_f16(uint32_t (&result)[2], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%8, %9};"
      : "=r"(result[0]), "=r"(result[1])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "r"(0), "r"(0));
}

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <int Count>
QC_DEVICE void pin_acc(int32_t (&acc)[Count]) {
  QC_UNROLL
  for (int i = 0; i < Count; ++i) asm volatile("" : "+r"(acc[i])::"memory");
}

#define QC_WGMMA_INT8(n, count, operands, keep_operand)                                                      \
  QC_DEVICE void wgmma_int8(int32_t(&acc)[count], uint64_t a, uint64_t b, bool keep) {                       \
    asm volatile("{.reg .pred keep; setp.ne.b32 keep, " keep_operand                                         \
                 ", 0; wgmma.mma_async.sync.aligned.m64n" #n "k32.s32.s8.s8 {" QC_ACC_##count "}, " operands \
                                                                                              ", keep;}"     \
                 : QC_BIND_##count("+r", acc, 0)                                                             \
                 : "l"(a), "l"(b), "r"(static_cast<int>(keep)));                                             \
  }

// As wgmma, but both operands are in shared memory, described by swizzled_operand.
QC_WGMMA_INT8(32, 16, "%16, %17", "%18")
QC_WGMMA_INT8(64, 32, "%32, %33", "%34")
QC_WGMMA_INT8(128, 64, "%64, %65", "%66")
QC_WGMMA_INT8(256, 128, "%128, %129", "%130")
#undef QC_WGMMA_INT8

// With this in place of T, wgmma takes int8, and a from registers.
struct Int8 {};
QC_WGMMA_ONE(Int8, int32_t, "+r", "k32.s32.s8.s8", "", 128, 64, "{%64, %65, %66, %67}, %68", "%69")
QC_WGMMA_ONE(Int8, int32_t, "+r", "k32.s32.s8.s8", "", 256, 128, "{%128, %129, %130, %131}, %132", "%133")
#endif

}  // namespace qc::sdk
