// One wgmma of a dense product, 32 bytes deep, with both operands in shared memory.
#pragma once

#include <kernels/dense/tiles.hpp>
#include <quixicore/sdk/cuda/int8_mma.cuh>

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
namespace qc::kernels::dense {

// Gives the descriptor of each step in a stage.
template <bool Transposed>
class StagedOperand {
 public:
  QC_DEVICE explicit StagedOperand(uint32_t address)
      : first_(Transposed ? untransposed_operand(address, square_lines * stage_cols)
                          : swizzled_operand(address)) {}

  QC_DEVICE uint64_t operator[](int step) const {
    return first_ + step * (Transposed ? 16 * stage_cols : 32) / 16;
  }

 private:
  uint64_t first_;
};

struct PlainStep {
  static constexpr bool x_is_transposed = false;
  static constexpr bool w_is_transposed = false;
};

struct Int8Step : PlainStep {
  template <int Count>
  QC_DEVICE static void run(int32_t (&acc)[Count], uint64_t x, uint64_t w, bool keep) {
    wgmma_int8(acc, x, w, keep);
  }
};

#define QC_ACC_80 QC_ACC_64 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define QC_ACC_96 QC_ACC_80 ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define QC_BIND_96(c, s, i) QC_BIND_64(c, s, i), QC_BIND_32(c, s, i + 64)

#define QC_STEP(n, count, types, x_and_w, keep_operand, tail, sign, turn_x, turn_w)                       \
  asm volatile("{.reg .pred keep; setp.ne.b32 keep, " keep_operand                                        \
               ", 0; wgmma.mma_async.sync.aligned.m64n" #n types " {" QC_ACC_##count "}, " x_and_w        \
                                                                                     ", keep, " tail ";}" \
               : QC_BIND_##count("+f", acc, 0)                                                            \
               : "l"(x), "l"(w), "r"(static_cast<int>(keep)), "n"(sign), "n"(turn_x), "n"(turn_w))

#define QC_E4M3_STEP(n, count, x_and_w, keep_operand)                                \
  QC_DEVICE static void run(float(&acc)[count], uint64_t x, uint64_t w, bool keep) { \
    QC_STEP(n, count, "k32.f32.e4m3.e4m3", x_and_w, keep_operand, "1, 1", 1, 0, 0);  \
  }

struct E4m3Step : PlainStep {
  QC_E4M3_STEP(32, 16, "%16, %17", "%18")
  QC_E4M3_STEP(64, 32, "%32, %33", "%34")
  QC_E4M3_STEP(128, 64, "%64, %65", "%66")
  QC_E4M3_STEP(192, 96, "%96, %97", "%98")
};

#define QC_HALF_STEP(n, count, x_and_w, keep_operand, tail)                                              \
  QC_DEVICE static void run(float(&acc)[count], uint64_t x, uint64_t w, bool keep) {                     \
    if constexpr (T::dtype == QC_F16) {                                                                  \
      QC_STEP(n, count, "k16.f32.f16.f16", x_and_w, keep_operand, tail, Sign, int{TurnX}, int{TurnW});   \
    } else {                                                                                             \
      QC_STEP(n, count, "k16.f32.bf16.bf16", x_and_w, keep_operand, tail, Sign, int{TurnX}, int{TurnW}); \
    }                                                                                                    \
  }

template <class T, bool TurnX, bool TurnW, int Sign = 1>
struct HalfStep {
  static constexpr bool x_is_transposed = TurnX;
  static constexpr bool w_is_transposed = TurnW;

  QC_HALF_STEP(64, 32, "%32, %33", "%34", "%35, 1, %36, %37")
  QC_HALF_STEP(128, 64, "%64, %65", "%66", "%67, 1, %68, %69")
  QC_HALF_STEP(192, 96, "%96, %97", "%98", "%99, 1, %100, %101")
  QC_HALF_STEP(256, 128, "%128, %129", "%130", "%131, 1, %132, %133")
};

#undef QC_STEP
#undef QC_E4M3_STEP
#undef QC_HALF_STEP

}  // namespace qc::kernels::dense
#endif
