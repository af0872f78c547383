// gdn_decode: a gated DeltaNet layer between its two products, for one token of each sequence.
#pragma once

#include "delta_parts.hpp"
#include "short_conv.hpp"

namespace qc::linear {

struct Decoding {
  int32_t sequences, slots;
  MixedHeads heads;
  View slot;
  int32_t channels;
  float* mixed;  // [B, channels], from the first launch to the second
  Faults faults;

  explicit Decoding(Arguments& in)
      : sequences(in.extent("B")),
        slots(in.extent("slots")),
        heads(in),
        slot(in.view("slot")),
        channels(heads.first_column(heads.count())),
        mixed(in.workspace<float>(int64_t{sequences} * channels)),
        faults(in.faults()) {}

  [[nodiscard]] QC_HD Vector mixed_head(int64_t sequence, int head) const {
    return {reinterpret_cast<char*>(mixed + sequence * channels + heads.first_column(head)), QC_F32};
  }
};

// The convolution and the L2 norms. A task is a head of q, k or v.
struct MixToken : Decoding {
  ShortConv conv;
  float eps;

  explicit MixToken(Arguments& in)
      : Decoding(in),
        conv{in.extent("W"), in.view("qkv"), in.view("conv_weight"), in.view("conv_bias"),
             in.view("conv_state")},
        eps(in.real("l2_eps")) {}

  [[nodiscard]] Tasks tasks() const { return heads.tasks(sequences); }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const TokenPart at(task, heads.count());
    const auto index = static_cast<int>(at.token);
    const Sequence sequence{index, index, 1, slot.at<int32_t>(index), true};
    if (!faults.check_used(sequence.slot, slots, "slot", index)) return;
    const int first = heads.first_column(at.part);
    const auto row = cg.hold(heads.length(at.part), [&](int column) {
      const float input = conv.x.row(index).get(first + column);
      return Floats<1>{{silu(conv.filter(sequence, first + column, 0).step(input))}};
    });
    const float gain = heads.is_value(at.part) ? 1 : l2_gain(row, eps);
    row.each([&](int column, Floats<1> value) {
      mixed_head(index, at.part).put(column, value[0] * gain);
      conv.store_history(sequence, first + column);
    });
  }
};

// The gates, the recurrence and the gated norm. A task is a head of v, whose values give way to those of o.
struct StepState : Decoding {
  qc_dtype dtype;
  View state;
  Gates gates;
  GatedNorm norm;
  float scale;

  explicit StepState(Arguments& in)
      : Decoding(in),
        dtype(in.dtype("dtype")),
        state(in.rows("state")),
        gates(in),
        norm{in.rows("z"), in.rows("norm_weight"), in.rows("y"), in.real("norm_eps")},
        scale(in.real("scale", 1 / sqrtf(static_cast<float>(heads.key_length)))) {}

  [[nodiscard]] Tasks tasks() const {
    return {int64_t{sequences} * heads.value_heads, int64_t{heads.value_length} * heads.key_length};
  }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const TokenPart at(task, heads.value_heads);
    const int own_slot = slot.at<int32_t>(at.token);
    if (own_slot < 0) return;
    const bool has_slot = own_slot < slots;
    const Vector values = mixed_head(at.token, 2 * heads.key_heads + at.part);
    if (has_slot) step(cg, at, own_slot, values);
    cg.sync();
    const auto row = cg.hold(heads.value_length, [&](int column) {
      return has_slot ? cg.load_any(values, column) : invalid_values(cg);
    });
    norm.store(cg, row, heads.value_length, at.token, at.part);
  }

 private:
  template <class ThreadGroup, class Row>
  QC_HD static float dot(const ThreadGroup& cg, const Row& row, Vector other) {
    const auto products = row.map([&](int column, const auto& chunk) {
      const auto factors = cg.load_any(other, column);
      return cg.values([&](int i) { return chunk[i] * factors[i]; });
    });
    return products.sum([](const auto& chunk, int i) { return chunk[i]; });
  }

  template <class ThreadGroup>
  QC_HD void step(const ThreadGroup& cg, TokenPart at, int own_slot, Vector values) const {
    const int key_head = at.part / (heads.value_heads / heads.key_heads);
    const Vector q = mixed_head(at.token, key_head), k = mixed_head(at.token, heads.key_heads + key_head);
    const float decay = gates.decay(at.token, at.part), beta = gates.beta(at.token, at.part);
    cg.split(heads.value_length, heads.key_length, [&](const auto& part, int index) {
      const Vector stored{state.row(own_slot, at.part, index).data, QC_F32};
      const float value = values.get(index);
      const auto before =
          part.hold(heads.key_length, [&](int column) { return part.load_any(stored, column); });
      const float correction = beta * (value - decay * dot(part, before, k));
      const auto after = before.map([&](int column, const auto& chunk) {
        const auto keys = part.load_any(k, column);
        return part.values([&](int i) { return decay * chunk[i] + correction * keys[i]; });
      });
      const float output = scale * dot(part, after, q);
      after.each([&](int column, const auto& chunk) { part.store_any(stored, column, chunk); });
      if (part.leads()) values.put(index, output);
    });
  }
};

}  // namespace qc::linear
