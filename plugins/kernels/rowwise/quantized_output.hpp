// The epilogue that ends a job in symmetric act_quant.
#pragma once

#include <kernels/rowwise/job.hpp>

#include <bit>

namespace qc::kernels {

QC_HD float symmetric_scale(const QuantRule& rule, float magnitude) {
  return QuantRule{rule.codes, false, rule.pow2_scale, rule.amax_floor}.scaling({0, magnitude}).scale;
}

// Of a held row of values.
template <class Row>
QC_HD float dynamic_scale(const Row& row, const QuantRule& rule) {
  float magnitude = row.largest_or_nan([](const auto& values, int i) { return fabsf(values[i]); });
  if (!(magnitude < INFINITY)) {
    if (!rule.accepts(magnitude)) return NAN;
    magnitude =
        row.largest([](const auto& values, int i) { return is_finite(values[i]) ? fabsf(values[i]) : 0; });
  }
  return rule.symmetric_scale(magnitude);
}

struct QuantizedOutput {
  QuantRule rule;
  bool by_groups;
  int32_t group_size;
  int32_t group_shift = std::countr_zero(static_cast<uint32_t>(group_size));
  View codes, scale, static_scale;
  Faults faults;

  explicit QuantizedOutput(Arguments& in)
      : rule{in.dtype("code_dtype"), false, in.flag("pow2_scale"), fabsf(in.real("amax_floor"))},
        by_groups(in.word("granularity") == "group"),
        group_size(in.extent("group_size")),
        codes(in.rows("codes")),
        scale(in.view("scale")),
        static_scale(in.view("static_scale")),
        faults(in.faults()) {
    if (by_groups) in.need_whole_chunks(group_size);
  }

  // For the held values of a token, or of one of its groups. `source` names the tensor they came from.
  template <class ThreadGroup, class Row>
  QC_HD void store(const ThreadGroup& cg, const Row& row, int64_t token, int group,
                   const char* source) const {
    const float by = static_scale.present()
                         ? faults.scale_or_nan(static_scale.at<float>(token, group), "static_scale", token)
                         : dynamic_scale(row, rule);
    if (cg.leads() && scale.present()) scale.at<float>(token, group) = by;
    char* to = codes.row(token).data + group * group_size;
    const auto encoder = cg.encoder({rule.codes, false, false, 0}, by);
    row.each([&](int column, const auto& values) {
      faults.check(encoder.store(to, column, values), QC_FAULT_VALUE, source, token, values[0]);
    });
  }

  // Whether a common thread group has each group of such a row in neighbouring threads.
  [[nodiscard]] bool has_near_groups(int length) const {
    return !static_scale.present() && length > 512 && group_size <= 256 &&
           (group_size & (group_size - 1)) == 0;
  }

  // Then this stores all the groups of a token at once.
  template <class ThreadGroup, class Row>
  QC_HD void store_groups(const ThreadGroup& cg, const Row& row, int64_t token, const char* source) const {
    float* const scales = &scale.at<float>(token);
    if (cg.encode_groups(row, rule, group_shift, codes.row(token).data, scales)) return;
    const auto measured = row.map([&](int /*column*/, const auto& values) {
      // A value that has no code counts as infinite, which makes its group's scale NaN.
      const float extreme = rule.accepts(NAN) ? 0 : INFINITY;
      float magnitude = 0;
      QC_UNROLL
      for (int i = 0; i < ThreadGroup::width; ++i)
        magnitude = fmaxf(magnitude, fabsf(values[i]) < INFINITY ? fabsf(values[i]) : extreme);
      return both(values, cg.largest_in_group(magnitude, group_size));
    });
    measured.each([&](int column, const auto& held) {
      const float by = symmetric_scale(rule, held.second);
      if ((column & (group_size - 1)) == 0) scales[column >> group_shift] = by;
      const bool stored =
          cg.encoder({rule.codes, false, false, 0}, by).store(codes.row(token).data, column, held.first);
      faults.check(stored, QC_FAULT_VALUE, source, token, held.first[0]);
    });
  }
};

}  // namespace qc::kernels
