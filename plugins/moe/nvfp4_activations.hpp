// Activations in NVFP4, as vLLM lays them out for experts, and moe_experts_quant.
#pragma once

#include <kernels/attention/sequences.hpp>
#include <kernels/rowwise/job.hpp>
#include <quixicore/sdk/activations.hpp>

namespace qc::moe {
using namespace kernels;

inline constexpr int nvfp4_group = 16;

// Each expert's scales lie in tiles of 128 rows by 4 groups.
struct SwizzledScales {
  View bytes, sf_offset;
  int64_t rows;
  int32_t tiles;  // along K

  SwizzledScales() = default;
  SwizzledScales(Arguments& in, int32_t depth)
      : bytes(in.view("xs_scale")),
        sf_offset(in.view("sf_offset")),
        rows(in.integer("S") * 128),
        tiles(ceil_div(depth, 64)) {}

  [[nodiscard]] QC_HD bool holds(int expert, int count, const Faults& faults) const {
    const int first = sf_offset.at<int32_t>(expert);
    return faults.check(first >= 0 && first + round_up<int64_t>(count, 128) <= rows, QC_FAULT_INDEX,
                        "sf_offset", expert, first);
  }

  [[nodiscard]] QC_HD uint8_t& at(int expert, int row, int group) const {
    const int64_t tile = int64_t{row / 128} * tiles + group / 4;
    const int64_t offset = int64_t{sf_offset.at<int32_t>(expert)} * 4 * tiles + tile * 512;
    return reinterpret_cast<uint8_t*>(bytes.data)[offset + row % 32 * 16 + row / 32 % 4 * 4 + group % 4];
  }
};

// A task is a row.
struct QuantizeForExperts {
  Batch experts;
  int32_t depth;
  bool is_gated;
  View xs, global_scale, codes;
  SwizzledScales scales;
  Faults faults;

  explicit QuantizeForExperts(Arguments& in)
      : experts{in.extent("E"), in.extent("C"), in.view("offsets")},
        depth(in.extent("K")),
        is_gated(in.word("mode") == "swiglu"),
        xs(in.view("xs")),
        global_scale(in.view("global_scale")),
        codes(in.view("codes")),
        scales(in, depth),
        faults(in.faults()) {}

  [[nodiscard]] Tasks tasks() const { return {experts.count > 0 ? experts.tokens : 0, depth / 4}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const auto row = static_cast<int>(task);
    const CheckedBatch checked(experts, faults, "offsets", converged_lanes());
    const CheckedBatch::Holder holder = checked.holder_of(row);
    const int expert = holder.sequence;
    // Such a row has no scales. The product finds the same fault in its own offsets.
    if (holder.run.count == 0 || !scales.holds(expert, holder.run.count, faults))
      return cg.copy(codes.row(row).data, nullptr, depth / 2,
                     holder.run.count == 0 ? checked.stray_byte() : invalid_byte);
    const float global = faults.scale_or_nan(global_scale.at<float>(expert), "global_scale", expert);
    cg.for_each(depth / nvfp4_group, [&](int group) {
      scales.at(expert, row - holder.run.first, group) = encode(row, group, global);
    });
  }

 private:
  // Returns the group's scale, which is NaN after a fault.
  [[nodiscard]] QC_HD uint8_t encode(int row, int group, float global) const {
    float values[nvfp4_group];
    float magnitude = 0;
    QC_UNROLL
    for (int i = 0; i < nvfp4_group; ++i) {
      const int column = group * nvfp4_group + i;
      values[i] = xs.row(row).get(column);
      if (is_gated)
        values[i] =
            Activation{Activation::Kind::sigmoid_weighted, 1, 0}(values[i]) * xs.row(row).get(depth + column);
      if (!faults.check(is_finite(values[i]), QC_FAULT_VALUE, "xs", row, values[i])) global = NAN;
      magnitude = fmaxf(magnitude, fabsf(values[i]));
    }
    const uint8_t scale = is_nan(global) ? invalid_byte : float_to_fp8(global * magnitude / 6, QC_E4M3);
    const auto code = [&](int i) -> uint32_t {
      if (is_nan(global)) return invalid_byte % 16;
      return scale == 0 ? 0 : E2M1::nearest_even(values[i] * global / E4M3::value(scale));
    };
    QC_UNROLL
    for (int i = 0; i < nvfp4_group; i += 2)
      codes.at<uint8_t>(row, (group * nvfp4_group + i) / 2) =
          static_cast<uint8_t>(code(i) | code(i + 1) << 4);
    return scale;
  }
};

}  // namespace qc::moe
