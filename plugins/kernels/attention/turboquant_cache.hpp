// The tensors of a TurboQuant cache, and what their codes mean.
#pragma once

#include <kernels/attention/stored_rows.hpp>

namespace qc::kernels {

struct TurboCache {
  static constexpr int group_length = 32;

  enum class Codec { rotated, uniform, fp8 };

  struct Side {
    View codes, scale;
    int32_t bits;
    Codec codec = Codec::uniform;
  };

  Side sides[2];  // keys and values
  View zero, signs, centroids;
  bool rotates_values;  // as version 1 does
  bool is_signed;
  int32_t level_count = 0;  // of the rotated side

  explicit TurboCache(Arguments& in)
      : sides{{in.view("k_codes"), in.view("k_scale"), in.extent("key_bits")},
              {in.view("v_codes"), in.view("v_scale"), in.extent("value_bits")}},
        zero(in.view("zero")),
        signs(in.view("signs")),
        centroids(in.view("centroids")),
        rotates_values(in.integer("format_version") == 1),
        is_signed(in.flag("signed")) {
    Side& rotated = sides[rotates_values ? 1 : 0];
    rotated.codec = !rotates_values && rotated.bits == 8 ? Codec::fp8 : Codec::rotated;
    const int64_t given = in.integer("C");
    if (rotated.codec == Codec::rotated) level_count = 1 << rotated.bits;
    if (level_count > 0 && centroids.present() && given != level_count) {
      throw Error(QC_INVALID_SHAPE, "there are " + std::to_string(given) + " centroids, but codes of " +
                                        std::to_string(rotated.bits) + " bits need " +
                                        std::to_string(level_count));
    }
  }

  // What a code stands for, before its zero and its scale.
  [[nodiscard]] QC_HD float level(const Side& side, int code) const {
    if (side.codec == Codec::rotated) return centroids.at<float>(code);
    if (side.codec == Codec::fp8) return E4M3::value(code);
    return static_cast<float>(is_signed ? static_cast<int8_t>(code) : code);
  }
};

}  // namespace qc::kernels
