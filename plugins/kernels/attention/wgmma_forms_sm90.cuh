// The forms of wgmma that only attention needs. See wgmma_sm90.cuh.
#pragma once

#include <quixicore/sdk/cuda/wgmma_sm90.cuh>

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace qc::kernels {
using namespace sdk;
using sdk::wgmma;

#define QC_ACC_40 QC_ACC_32 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define QC_BIND_40(c, s, i) QC_BIND_32(c, s, i), QC_BIND_8(c, s, i + 32)

// With this in place of T, wgmma subtracts the product.
template <class T>
struct Negated {};

QC_WGMMA_ONE(Negated<F16>, float, "+f", "k16.f32.f16.f16", ", -1, 1, 0", 64, 32, "{%32, %33, %34, %35}, %36",
             "%37")
QC_WGMMA_ONE(Negated<BF16>, float, "+f", "k16.f32.bf16.bf16", ", -1, 1, 0", 64, 32,
             "{%32, %33, %34, %35}, %36", "%37")

// With both operands in shared memory.
#define QC_SHARED_FORM(Type, suffix, sign, n, count, operands, keep_operand)            \
  QC_DEVICE void wgmma(Type, float(&acc)[count], uint64_t a, uint64_t b, bool keep) {   \
    asm volatile("{.reg .pred keep; setp.ne.b32 keep, " keep_operand                    \
                 ", 0; wgmma.mma_async.sync.aligned.m64n" #n suffix " {" QC_ACC_##count \
                 "}, " operands ", keep, " sign ", 1, 0, 0;}"                           \
                 : QC_BIND_##count("+f", acc, 0)                                        \
                 : "l"(a), "l"(b), "r"(static_cast<int>(keep)));                        \
  }
#define QC_SHARED_FORMS(Half, Brain, ...)              \
  QC_SHARED_FORM(Half, "k16.f32.f16.f16", __VA_ARGS__) \
  QC_SHARED_FORM(Brain, "k16.f32.bf16.bf16", __VA_ARGS__)

QC_SHARED_FORMS(F16, BF16, "1", 32, 16, "%16, %17", "%18")
QC_SHARED_FORMS(F16, BF16, "1", 80, 40, "%40, %41", "%42")
QC_SHARED_FORMS(F16, BF16, "1", 128, 64, "%64, %65", "%66")
QC_SHARED_FORMS(Negated<F16>, Negated<BF16>, "-1", 32, 16, "%16, %17", "%18")
QC_SHARED_FORMS(Negated<F16>, Negated<BF16>, "-1", 64, 32, "%32, %33", "%34")

#undef QC_SHARED_FORMS
#undef QC_SHARED_FORM

}  // namespace qc::kernels
#endif
