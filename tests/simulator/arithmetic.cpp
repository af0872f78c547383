// Instructions on a thread's own registers.
#include <kernels/common/act_quant.hpp>

#include "instructions.hpp"

namespace qc::sim {
namespace {

using namespace kernels;

uint32_t pack(bool is_bf16, float low, float high) {
  const auto round = is_bf16 ? float_to_bf16 : float_to_f16;
  return round(low) | uint32_t{round(high)} << 16;
}

template <class Combine>
Action on_pairs(bool is_bf16, Combine combine) {
  return [=](const Operands& all) {
    const auto half = [&](int shift) {
      const auto value = [&](size_t i) {
        const auto bits = static_cast<uint16_t>(all[std::min(i, all.count() - 1)] >> shift);
        return is_bf16 ? bf16_to_float(bits) : f16_to_float(bits);
      };
      return combine(value(1), value(2), value(3));
    };
    all.set(0, pack(is_bf16, half(0), half(16)));
  };
}

void look_up_bits(const Operands& all) {
  uint32_t result = 0;
  for (int entry = 0; entry < 8; ++entry) {
    const auto side = [&](int i) { return (entry >> (3 - i) & 1) != 0 ? all[i] : ~all[i]; };
    if ((all[4] >> entry & 1) != 0) result |= side(1) & side(2) & side(3);
  }
  all.set(0, result);
}

void permute_bytes(const Operands& all) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) {
    const uint32_t choice = all[3] >> 4 * i;
    const uint32_t byte = all[1 + choice / 4 % 2] >> choice % 4 * 8 & 0xFF;
    result |= ((choice & 8) != 0 ? byte / 128 * 0xFF : byte) << 8 * i;
  }
  all.set(0, result);
}

Action find_conversion(const Opcode& opcode) {
  if (opcode.is("cvt.f32.f16")) return [](const Operands& all) { all.set(0, f16_to_float(all[1])); };
  if (opcode.is("cvt.rna.tf32.f32"))
    return [](const Operands& all) {
      all.set(0, is_finite(all.real(1)) ? (all[1] + 0x1000) & ~0x1FFFU : all[1]);
    };
  if (opcode.is("cvt.rn.f16x2.e4m3x2")) {
    return [](const Operands& all) {
      all.set(0, pack(false, E4M3::value(all[1] & 0xFF), E4M3::value(all[1] >> 8)));
    };
  }
  if (opcode.is("cvt.rn.satfinite")) {
    return [codes = opcode.has("e4m3") ? QC_E4M3 : QC_E5M2](const Operands& all) {
      all.set<uint16_t>(0, float_to_fp8(all.real(2), codes) | float_to_fp8(all.real(1), codes) << 8);
    };
  }
  if (!opcode.has("16x2.f32")) return {};
  return [is_bf16 = opcode.has("bf16")](const Operands& all) {
    all.set(0, pack(is_bf16, all.real(2), all.real(1)));
  };
}

}  // namespace

Action find_arithmetic(const Opcode& opcode) {
  const bool is_bf16 = opcode.has("bf16");
  if (opcode.is("cvt.")) return find_conversion(opcode);
  if (opcode.is("lop3.")) return look_up_bits;
  if (opcode.is("prmt.")) return permute_bytes;
  if (opcode.is("mad.lo.")) return [](const Operands& all) { all.set(0, all[1] * all[2] + all[3]); };
  if (opcode.is("ex2.")) {
    return [](const Operands& all) { all.set(0, all.real(1) < -126 ? 0 : exp2f(all.real(1))); };
  }
  if (opcode.is("rcp.")) return [](const Operands& all) { all.set(0, 1 / all.real(1)); };
  if (opcode.has(".NaN.f32")) {
    return [takes_least = opcode.is("min")](const Operands& all) {
      const float a = all.real(1), b = all.real(2);
      all.set(0, std::isnan(a) || (!std::isnan(b) && (a < b) == takes_least) ? a : b);
    };
  }
  if (opcode.is("fma.rn.")) return on_pairs(is_bf16, [](float a, float b, float c) { return fmaf(a, b, c); });
  if (opcode.is("mul.rn.")) return on_pairs(is_bf16, [](float a, float b, float) { return a * b; });
  if (opcode.is("sub.rn.")) return on_pairs(is_bf16, [](float a, float b, float) { return a - b; });
  return {};
}

}  // namespace qc::sim
