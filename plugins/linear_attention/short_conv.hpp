// gdn_short_conv: a causal convolution of each channel by itself, whose last inputs stay in a slot.
#pragma once

#include <kernels/recurrent/sequences.hpp>
#include <kernels/rowwise/sigmoid.hpp>

namespace qc::linear {
using namespace kernels;
using namespace kernels::recurrent;

// One channel's weights and latest inputs, the oldest first. A narrow filter has the last places, so that
// every index is a constant and the arrays stay in registers.
class Filter {
 public:
  static constexpr int widest = 8;

  // earlier(n) is the input of n tokens ago.
  template <class Earlier>
  QC_HD Filter(int width, Vector weights, float bias, Earlier earlier) : first_(widest - width), bias_(bias) {
    QC_UNROLL
    for (int i = 0; i < widest; ++i) {
      weights_[i] = i >= first_ ? weights.get(i - first_) : 0;
      inputs_[i] = i > first_ ? earlier(widest - i) : 0;
    }
  }

  QC_HD float step(float input) {
    float sum = bias_;
    QC_UNROLL
    for (int i = 0; i < widest; ++i) {
      inputs_[i] = i + 1 < widest ? inputs_[(i + 1) % widest] : input;
      if (i >= first_) sum = fmaf(weights_[i], inputs_[i], sum);
    }
    return sum;
  }

  QC_HD void store_history(Vector history) const {
    QC_UNROLL
    for (int i = 1; i < widest; ++i) {
      if (i > first_) history.put(i - first_ - 1, inputs_[i]);
    }
  }

 private:
  int first_;
  float bias_;
  float weights_[widest], inputs_[widest];
};

struct ShortConv {
  int32_t width;
  View x, weight, bias, history;

  // The channel's filter when `done` tokens of the sequence have passed.
  [[nodiscard]] QC_HD Filter filter(const Sequence& sequence, int channel, int done) const {
    return {width, weight.row(channel), bias.present() ? bias.row().get(channel) : 0, [&](int ago) {
              if (ago <= done) return x.row(sequence.first + done - ago).get(channel);
              return sequence.has_state ? history.row(sequence.slot, channel).get(width - 1 + done - ago) : 0;
            }};
  }

  QC_HD void store_history(const Sequence& sequence, int channel) const {
    filter(sequence, channel, sequence.length).store_history(history.row(sequence.slot, channel));
  }
};

// A task is a few channels of some tokens.
struct RaggedConv {
  static constexpr int task_channels = 256;

  RaggedBatch batch;
  int32_t channels;
  ShortConv conv;
  Faults faults;

  explicit RaggedConv(Arguments& in)
      : batch(RaggedBatch::read(in)),
        channels(in.extent("C")),
        conv{in.extent("W"), in.view("x"), in.view("weight"), in.view("bias"), in.view("state")},
        faults(in.faults()) {}

  [[nodiscard]] QC_HD int pieces() const { return ceil_div(channels, +task_channels); }

  [[nodiscard]] QC_HD CheckedBatch checked_batch() const {
    return {batch, faults, "cu_seqlens", converged_lanes()};
  }

  [[nodiscard]] QC_HD Sequence sequence_at(const CheckedBatch& checked, int index) const {
    return batch.sequence(checked.run(index), index, 0, true, faults);
  }

  template <class ThreadGroup, class Body>
  QC_HD void for_each_channel(const ThreadGroup& cg, int piece, Body body) const {
    const int first = piece * task_channels;
    cg.for_each(smaller(channels - first, +task_channels), [&](int i) { body(first + i); });
  }
};

struct Convolve : RaggedConv {
  static constexpr int task_tokens = 16;

  View y;
  bool has_silu;

  explicit Convolve(Arguments& in)
      : RaggedConv(in), y(in.view("y")), has_silu(in.word("activation") == "silu") {}

  // A batch of no sequences may still have stray tokens.
  [[nodiscard]] QC_HD int64_t parts() const { return larger<int64_t>(batch.parts(1, task_tokens), 1); }
  [[nodiscard]] Tasks tasks() const { return {parts() * pieces(), task_channels}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const TokenPart at(task, pieces());
    const CheckedBatch checked = checked_batch();
    const auto fill = [&](int token, float value) {
      for_each_channel(cg, at.part, [&](int channel) { y.row(token).put(channel, value); });
    };
    checked.for_each_stray(at.token, parts(), [&](int token) { fill(token, checked.stray_value()); });
    if (batch.count == 0) return;
    const SequencePart part = checked.part(static_cast<int>(at.token), 1, task_tokens);
    if (part.index < 0) return;
    const Sequence sequence = sequence_at(checked, part.batch);
    const int begin = part.index * task_tokens;
    for (int i = begin; i < smaller(begin + task_tokens, sequence.spoilt_tokens); ++i)
      fill(sequence.first + i, NAN);
    const int end = smaller(begin + task_tokens, sequence.length);
    if (begin >= end) return;
    for_each_channel(cg, at.part, [&](int channel) {
      Filter filter = conv.filter(sequence, channel, begin);
      for (int token = sequence.first + begin; token < sequence.first + end; ++token) {
        const float sum = filter.step(conv.x.row(token).get(channel));
        y.row(token).put(channel, has_silu ? silu(sum) : sum);
      }
    });
  }
};

// A launch of its own, since a sequence's first tokens read what its last ones replace.
struct StoreHistory : RaggedConv {
  using RaggedConv::RaggedConv;

  [[nodiscard]] Tasks tasks() const { return {int64_t{batch.count} * pieces(), task_channels}; }

  template <class ThreadGroup>
  QC_HD void run(const ThreadGroup& cg, int64_t task) const {
    const TokenPart at(task, pieces());
    const Sequence sequence = sequence_at(checked_batch(), static_cast<int>(at.token));
    if (sequence.length > 0)
      for_each_channel(cg, at.part, [&](int channel) { conv.store_history(sequence, channel); });
  }
};

}  // namespace qc::linear
