// One call of the selective scan, as plain values for either device.
#pragma once

#include <kernels/recurrent/sequences.hpp>
#include <kernels/rowwise/job.hpp>
#include <quixicore/sdk/activations.hpp>

namespace qc::ssm {
using namespace kernels;
using recurrent::log2_e;

inline constexpr int most_states = 256;

struct ScanSequence : recurrent::Sequence {
  int64_t start = 0;  // the position of its first token
};

struct Scan {
  qc_dtype dtype;
  int32_t channels, groups, states;
  int64_t chunk;
  int64_t slot_columns;
  bool takes_softplus;
  recurrent::RaggedBatch batch;
  View u, delta, z, rates, b, c, skip, delta_bias, start_pos, init_index, state, y;
  Faults faults;

  explicit Scan(Arguments& in)
      : dtype(in.dtype("dtype")),
        channels(in.extent("D")),
        groups(in.extent("G")),
        states(in.extent("N")),
        chunk(in.integer("chunk")),
        slot_columns(in.integer("n")),
        takes_softplus(in.flag("delta_softplus")),
        batch(recurrent::RaggedBatch::read(in)),
        u(in.view("u")),
        delta(in.view("delta")),
        z(in.view("z")),
        rates(in.view("A")),
        b(in.view("b")),
        c(in.view("c")),
        skip(in.view("skip")),
        delta_bias(in.view("delta_bias")),
        start_pos(in.view("start_pos")),
        init_index(in.view("init_index")),
        state(in.view("state")),
        y(in.view("y")),
        faults(in.faults()) {}

  // On a GPU, by a whole warp.
  [[nodiscard]] QC_HD CheckedBatch checked_batch() const { return {batch, faults, "cu_seqlens"}; }

  // Every slot that it would use is checked first.
  [[nodiscard]] QC_HD ScanSequence sequence(const CheckedBatch& checked, int index) const {
    const TokenRun tokens = checked.run(index);
    if (chunk == 0) return {batch.sequence(tokens, index, 0, false, faults)};
    if (tokens.count == 0) return {{index}};
    const ScanSequence spoilt{recurrent::Sequence{index, tokens.first, tokens.count}.spoilt()};
    const int column = init_index.at<int32_t>(index);
    if (!faults.check_index(column, slot_columns, "init_index", index)) return spoilt;
    const ScanSequence found{batch.sequence(tokens, index, column, false, faults),
                             start_pos.at<int32_t>(index)};
    if (found.length < 0) return found;
    const int64_t last = (found.start + found.length - 1) / chunk;
    if (!faults.check(found.start >= 0 && last < slot_columns, QC_FAULT_INDEX, "start_pos", index,
                      static_cast<double>(found.start)))
      return spoilt;
    for (int64_t each = found.start / chunk; each <= last; ++each) {
      const int slot = batch.slot.at<int32_t>(index, each);
      if (slot >= 0 && !faults.check_index(slot, batch.slots, "slot", index)) return spoilt;
    }
    return found;
  }

  QC_HD void mark_outputs(const CheckedBatch& checked, const ScanSequence& of, int channel) const {
    batch.mark_outputs(checked, of, [&](int token, float value) { y.row(channel).put(token, value); });
  }

  [[nodiscard]] QC_HD bool stores_after(const ScanSequence& of, int token) const {
    return token == of.length - 1 || (chunk > 0 && token < of.length && (of.start + token + 1) % chunk == 0);
  }

  // Negative where that checkpoint is not wanted.
  [[nodiscard]] QC_HD int slot_after(const ScanSequence& of, int token) const {
    return chunk == 0 ? of.slot : batch.slot.at<int32_t>(of.index, (of.start + token) / chunk);
  }

  [[nodiscard]] QC_HD int group_of(int channel) const { return channel / (channels / groups); }

  [[nodiscard]] QC_HD float step(int channel, float stored_delta) const {
    const float biased = stored_delta + (delta_bias.present() ? delta_bias.at<float>(channel) : 0);
    return takes_softplus && biased <= 20 ? log1pf(exponential(biased)) : biased;
  }

  // `gate` is z's value, if there is a z.
  [[nodiscard]] QC_HD float output(int channel, float sum, float input, float gate) const {
    const float skipped = skip.present() ? fmaf(skip.at<float>(channel), input, sum) : sum;
    return z.present() ? skipped * Activation{Activation::Kind::sigmoid_weighted, 1}(gate) : skipped;
  }
};

void add_cuda_scan(Plugin& plugin);

}  // namespace qc::ssm
