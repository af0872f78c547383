// turboquant and turboquant_decode. A thread takes one group of one head of a key or of a value.
#pragma once

#include <kernels/attention/sequences.hpp>
#include <kernels/attention/turboquant_cache.hpp>
#include <kernels/blockwise/job.hpp>

#include "turboquant_codecs.hpp"

namespace qc::quantization::turbo {
using namespace kernels;

// How groups move at any alignment, and how a thread that is alone sums them. The GPU has quicker ways.
struct PlainGroups {
  QC_HD static void load(Vector row, int group, Group& values) {
    QC_UNROLL
    for (int i = 0; i < group_length; ++i) values[i] = row.get(group * group_length + i);
  }

  QC_HD static void store(Vector row, int group, const Group& values) {
    QC_UNROLL
    for (int i = 0; i < group_length; ++i) row.put(group * group_length + i, values[i]);
  }

  QC_HD static void load_words(const char* from, int count, Words& words) {
    QC_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (i < count) memcpy(&words[i], from + i * sizeof words[i], sizeof words[i]);
    }
  }

  QC_HD static void store_words(char* to, int count, const Words& words) {
    QC_UNROLL
    for (int i = 0; i < 8; ++i) {
      if (i < count) memcpy(to + i * sizeof words[i], &words[i], sizeof words[i]);
    }
  }

  // One group of the Hadamard transform between the `count` groups that read(group, values) gives.
  template <class Read>
  static void transform_between(int count, int group, Read read, Group& values) {
    Group all[most_groups];
    read(0, all[0]);
    for (int other = 1; other < count; ++other) read(other, all[other]);
    for (int distance = 1; distance < count; distance *= 2) {
      const float sign = (group & distance) != 0 ? -1 : 1;
      for (int low = 0; low < count; low += 2 * distance) {
        for (int i = 0; i < group_length; ++i) all[low][i] += sign * all[low + distance][i];
      }
    }
    memcpy(values, all[0], sizeof values);
  }
};

struct Cache : TurboCache {
  static constexpr int threads = 128;
  struct alignas(16) Shared {
    float signs[most_groups][group_length + 4];  // The padding keeps the groups in different banks.
    float levels[256];                           // the centroids, or their midpoints when encoding
  };

  int64_t tokens;
  int32_t heads, length;
  Pages pages;
  View dense[2];  // keys and values
  View slot_mapping;
  Precision precision{rotates_values};
  Faults faults;
  float gain = 1 / sqrtf(static_cast<float>(length));

  explicit Cache(Arguments& in)
      : TurboCache(in),
        tokens(in.integer("T")),
        heads(in.extent("Hkv")),
        length(in.extent("D")),
        pages(in),
        dense{in.view("k"), in.view("v")},
        slot_mapping(in.view("slot_mapping")),
        faults(in.faults()) {}

  [[nodiscard]] QC_HD int groups() const { return length / group_length; }
  [[nodiscard]] int64_t count() const { return 2 * ceil_div<int64_t>(tokens * heads * groups(), threads); }

 protected:
  struct Item {
    int64_t token;
    RowPlace place;
    int group;

    [[nodiscard]] QC_HD Vector row(const View& cached) const {
      return cached.row(place.outer, place.inner, place.head);
    }
    [[nodiscard]] QC_HD char* codes(const Side& side) const {
      return row(side.codes).data + group * side.bits * group_length / 8;
    }
  };

  // Calls body(side, item) for a task's groups, which are of one side. The tables get level(0) and onward.
  template <class ThreadGroup, class Level, class Body>
  QC_HD void for_each_item(const ThreadGroup& cg, int64_t task, Shared& shared, Level level,
                           Body body) const {
    const Side& side = sides[task % 2];
    if (side.codec == Codec::rotated) {
      cg.for_each(larger(length, level_count), [&](int i) {
        const float sign = signs.at<float>(smaller(i, length - 1));
        shared.levels[i] = level(smaller(i, level_count - 1));
        shared.signs[i / group_length][i % group_length] = sign;
      });
      cg.sync();
    }
    cg.for_each(threads, [&](int i) {
      const TokenPart at(task / 2 * threads + i, heads * groups());
      if (at.token >= tokens) return;
      const RowPlace place = pages.of_slot(slot_mapping, at.token, at.part / groups(), faults);
      body(side, Item{at.token, place, at.part & (groups() - 1)});
    });
  }
};

template <class Groups>
struct Encode : Cache {
  using Cache::Cache;

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task, Shared& shared) const {
    const auto midpoint = [&](int i) {
      return (centroids.at<float>(i) + centroids.at<float>(smaller(i + 1, level_count - 1))) / 2;
    };
    for_each_item(cg, task, shared, midpoint, [&](const Side& side, const Item& at) {
      Group values;
      read(side, dense[task % 2], at, shared, values);
      float poison = 0;  // NaN if a value is not finite
      QC_UNROLL
      for (const float value : values) poison = exact_multiply_add(0, value, poison);
      if (!at.place.exists()) return;
      if (!faults.check(poison == 0, QC_FAULT_VALUE, task % 2 == 0 ? "k" : "v", at.token, poison))
        return spoil(side, at);
      write(side, at, shared, values);
    });
  }

 private:
  QC_HD void read(const Side& side, const View& from, const Item& at, const Shared& shared,
                  Group& values) const {
    const bool rotates = side.codec == Codec::rotated;
    const auto read_signed = [&](int group, Group& into) {
      Groups::load(from.row(at.token, at.place.head), group, into);
      if (!rotates) return;
      QC_UNROLL
      for (int i = 0; i < group_length; ++i) into[i] *= shared.signs[group][i];
    };
    const int first = rotates ? 0 : at.group;
    Groups::transform_between(
        rotates ? groups() : 1, at.group - first,
        [&](int group, Group& into) { read_signed(first + group, into); }, values);
    if (rotates) finish_transform(values, gain);
  }

  // So that the group decodes to NaN, by its scale or by its fp8 codes.
  QC_HD void spoil(const Side& side, const Item& at) const {
    QC_ROLLED
    for (int i = 0; i < side.bits * group_length / 8; ++i)
      at.codes(side)[i] = static_cast<char>(invalid_byte);
    store_float(at.row(side.scale).data, QC_F16, at.group, NAN);
    if (side.codec == Codec::uniform) store_float(at.row(zero).data, QC_F16, at.group, NAN);
  }

  QC_HD void write(const Side& side, const Item& at, const Shared& shared, Group& values) const {
    Codes codes;
    float scale = 1;
    if (side.codec == Codec::rotated) {
      scale = encode_rotated(values, shared.levels, side.bits, precision, codes);
    } else if (side.codec == Codec::fp8) {
      QC_UNROLL
      for (int i = 0; i < group_length; ++i) codes[i] = float_to_fp8(values[i], QC_E4M3);
    } else {
      const Uniform fit = encode_uniform(values, side.bits, is_signed, precision, codes);
      store_float(at.row(zero).data, QC_F16, at.group, fit.zero);
      scale = fit.scale;
    }
    Words words = {};
    pack(codes, side.bits, words);
    Groups::store_words(at.codes(side), side.bits, words);
    store_float(at.row(side.scale).data, QC_F16, at.group, scale);
  }
};

template <class Groups>
struct Decode : Cache {
  using Cache::Cache;

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task, Shared& shared) const {
    const auto centroid = [&](int i) { return centroids.at<float>(i); };
    for_each_item(cg, task, shared, centroid, [&](const Side& side, const Item& at) {
      Group values;
      if (at.place.exists()) {
        decode(side, at, shared, values);
      } else {
        QC_UNROLL
        for (float& value : values) value = at.place.is_bad() ? NAN : 0;
      }
      Groups::store(dense[task % 2].row(at.token, at.place.head), at.group, values);
    });
  }

 private:
  QC_HD void decode(const Side& side, const Item& at, const Shared& shared, Group& values) const {
    const bool rotates = side.codec == Codec::rotated;
    const int first = rotates ? 0 : at.group;
    Groups::transform_between(
        rotates ? groups() : 1, at.group - first,
        [&](int group, Group& into) {
          read(side, {at.token, at.place, first + group}, shared, into);
        },
        values);
    if (!rotates) return;
    finish_transform(values, gain);
    QC_UNROLL
    for (int i = 0; i < group_length; ++i) values[i] *= shared.signs[at.group][i];
  }

  QC_HD void read(const Side& side, const Item& at, const Shared& shared, Group& values) const {
    const auto stored = [&](const View& halves) { return load_float(at.row(halves).data, QC_F16, at.group); };
    const float scale = stored(side.scale);
    const float offset = side.codec == Codec::uniform ? stored(zero) : 0;
    Words words = {};
    Groups::load_words(at.codes(side), side.bits, words);
    Codes codes;
    unpack(words, side.bits, codes);
    const auto convert = [&](auto value_of) {
      QC_UNROLL
      for (int i = 0; i < group_length; ++i) values[i] = value_of(codes[i]);
    };
    if (side.codec == Codec::rotated)
      return convert([&](uint32_t code) { return shared.levels[code] * scale; });
    if (side.codec == Codec::fp8) return convert([](uint32_t code) { return E4M3::value(code); });
    // A code is read from the low bits of a float, which is quicker than converting it.
    const uint32_t carrier = float_bits(0x1p23F) | (is_signed ? 0x80 : 0);
    convert([&](uint32_t code) {
      return (float_from_bits(carrier ^ code) - float_from_bits(carrier) + offset) * scale;
    });
  }
};

template <class Device, class Groups>
void add_operations(Plugin& plugin) {
  add_jobs<Device, Encode<Groups>>(plugin, "turboquant");
  add_jobs<Device, Decode<Groups>>(plugin, "turboquant_decode");
}

void add_cuda_operations(Plugin& plugin);

}  // namespace qc::quantization::turbo
