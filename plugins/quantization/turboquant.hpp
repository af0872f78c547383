// turboquant and turboquant_decode. A span is one group of one head of a key or of a value.
#pragma once

#include <quixicore/sdk/detail/attention/sequences.hpp>
#include <quixicore/sdk/detail/spans/job.hpp>

#include "turboquant_codecs.hpp"

namespace qc::quantization::turbo {
using namespace sdk::detail;

struct Side {
  enum class Codec { rotated, uniform, fp8 };

  View dense, codes, scale;
  int32_t bits;
  Codec codec = Codec::uniform;
};

struct Cache {
  int64_t tokens;
  int32_t heads, length;
  Pages pages;
  Side sides[2];  // keys and values
  View slot_mapping, zero, signs, centroids;
  Precision precision;
  bool is_signed;
  Faults faults;

  explicit Cache(Arguments& in)
      : tokens(in.integer("T")),
        heads(in.extent("Hkv")),
        length(in.extent("D")),
        pages(in),
        sides{{in.view("k"), in.view("k_codes"), in.view("k_scale"), in.extent("key_bits")},
              {in.view("v"), in.view("v_codes"), in.view("v_scale"), in.extent("value_bits")}},
        slot_mapping(in.view("slot_mapping")),
        zero(in.view("zero")),
        signs(in.view("signs")),
        centroids(in.view("centroids")),
        precision{in.integer("format_version") == 1},
        is_signed(in.flag("signed")),
        faults(in.faults()) {
    Side& rotated = sides[precision.narrow ? 1 : 0];
    rotated.codec = !precision.narrow && rotated.bits == 8 ? Side::Codec::fp8 : Side::Codec::rotated;
    const int64_t given = in.integer("C");
    if (rotated.codec == Side::Codec::rotated && centroids.present() && given != 1 << rotated.bits) {
      throw Error(QC_INVALID_SHAPE, "there are " + std::to_string(given) + " centroids, but codes of " +
                                        std::to_string(rotated.bits) + " bits need " +
                                        std::to_string(1 << rotated.bits));
    }
  }

  [[nodiscard]] QC_HD int groups() const { return length / group_length; }
  [[nodiscard]] Spans spans() const { return {tokens * 2 * heads * groups(), 1}; }

 protected:
  struct Item {
    int side;
    int64_t token;
    RowPlace place;
    int group;

    [[nodiscard]] QC_HD Vector row(const View& cached) const {
      return cached.row(place.outer, place.inner, place.head);
    }
  };

  // Sides vary slowest, so that a warp runs one codec.
  [[nodiscard]] QC_HD Item item(int64_t span) const {
    const TokenPart at(span, heads * groups());
    const int side = at.token >= tokens ? 1 : 0;
    const int64_t token = at.token - side * tokens;
    return {side, token, pages.of_slot(slot_mapping, token, at.part / groups(), faults), at.part % groups()};
  }
};

struct Encode : Cache {
  using Cache::Cache;

  template <class Team>
  QC_HD void run(const Team& /*team*/, int64_t span) const {
    const Item at = item(span);
    if (!at.place.exists()) return;
    const Side& side = sides[at.side];
    const Vector x = side.dense.row(at.token, at.place.head);
    Group values;
    if (side.codec == Side::Codec::rotated) {
      transform_group(
          length, at.group, [&](int i) { return x.get(i) * signs.at<float>(i); }, values);
    } else {
      QC_UNROLL
      for (int i = 0; i < group_length; ++i) values[i] = x.get(at.group * group_length + i);
    }
    float poison = 0;  // NaN if a value is not finite
    QC_UNROLL
    for (const float value : values) poison += 0 * value;
    if (faults.check(poison == 0, QC_FAULT_VALUE, at.side == 0 ? "k" : "v", at.token, poison))
      at.row(side.scale).put(at.group, encode(values, side, at));
  }

 private:
  // Returns the scale.
  [[nodiscard]] QC_HD float encode(const Group& values, const Side& side, const Item& at) const {
    BitWriter codes(at.row(side.codes).data + at.group * group_length * side.bits / 8, side.bits);
    if (side.codec == Side::Codec::rotated)
      return encode_rotated(values, &centroids.at<float>(), side.bits, precision, codes);
    if (side.codec == Side::Codec::fp8) {
      QC_UNROLL
      for (const float value : values) codes.put(float_to_fp8(value, QC_E4M3));
      return 1;
    }
    const Uniform fit = encode_uniform(values, side.bits, is_signed, precision, codes);
    at.row(zero).put(at.group, fit.zero);
    return fit.scale;
  }
};

struct Decode : Cache {
  using Cache::Cache;

  template <class Team>
  QC_HD void run(const Team& /*team*/, int64_t span) const {
    const Item at = item(span);
    const Side& side = sides[at.side];
    const Vector out = side.dense.row(at.token, at.place.head);
    const int first = at.group * group_length;
    if (!at.place.exists() || side.codec != Side::Codec::rotated) {
      QC_ROLLED
      for (int i = first; i < first + group_length; ++i)
        out.put(i, at.place.exists() ? unrotated(side, at, i) : 0);
      return;
    }
    const auto centroid = [&](int i) {
      return centroids.at<float>(code_at(at.row(side.codes).data, side.bits, i)) *
             at.row(side.scale).get(i / group_length);
    };
    Group values;
    transform_group(length, at.group, centroid, values);
    QC_UNROLL
    for (int i = 0; i < group_length; ++i) out.put(first + i, values[i] * signs.at<float>(first + i));
  }

 private:
  [[nodiscard]] QC_HD float unrotated(const Side& side, const Item& at, int i) const {
    const uint32_t code = code_at(at.row(side.codes).data, side.bits, i);
    if (side.codec == Side::Codec::fp8) return E4M3::value(code);
    const auto level = static_cast<float>(is_signed ? static_cast<int8_t>(code) : static_cast<int>(code));
    return (level + at.row(zero).get(at.group)) * at.row(side.scale).get(at.group);
  }
};

template <class Device>
void add_operations(Plugin& plugin) {
  add_jobs<Device, Encode>(plugin, "turboquant");
  add_jobs<Device, Decode>(plugin, "turboquant_decode");
}

void add_cuda_operations(Plugin& plugin);

}  // namespace qc::quantization::turbo
