// Linear attention, the gated delta rule and Mamba-2 as one recurrence on a matrix S for each head:
//
//   S = decay * S;  S += u * transpose(k);  o = scale * S * q
//
// where u is v, or beta * (v - S * k) under the delta rule.
#pragma once

#include <kernels/recurrent/sequences.hpp>

namespace qc::kernels::recurrent {

inline constexpr int chunk_tokens = 64;

// The key length under Taylor features, and the count of those: 1, x and x times x.
inline constexpr int taylor_length = 16;
inline constexpr int taylor_features = 1 + taylor_length + taylor_length * taylor_length;
inline constexpr float taylor_linear = 0.5F;
inline constexpr float taylor_square = 0.17677669530F;

enum class Decay { none, slopes, logs, factors };

struct Recurrence {
  qc_dtype dtype = 0;
  int32_t sequences = 0;
  int32_t length = 0;  // of each, or of all in a ragged batch
  int32_t heads = 0;
  int32_t key_heads = 0;
  int32_t key_length = 0;
  int32_t value_length = 0;
  View q, k, v, o;           // [sequence, token, head, column]
  View decay, beta;          // [sequence, token, head]
  View state_in, state_out;  // f32 [slot, head, value column, key column]
  Decay decay_kind = Decay::none;
  bool has_taylor_features = false;
  // Unless it is causal, a segment's queries follow all its keys, and there is no decay.
  bool is_causal = true;
  int32_t segment = 1;
  int32_t missing_queries = 0;  // at the end
  float scale = 1;
  float state_scale = 1;  // of state_out
  RaggedBatch ragged;
  Faults faults;

  [[nodiscard]] QC_HD int features() const { return has_taylor_features ? taylor_features : key_length; }

  // On a GPU, by a whole warp.
  [[nodiscard]] QC_HD CheckedBatch checked_batch() const { return {ragged, faults, "cu_seqlens"}; }

  [[nodiscard]] QC_HD Sequence sequence(TokenRun tokens, int index, const Faults& reported) const {
    if (!ragged.offsets.present()) return {index, 0, length, index, state_in.present()};
    return ragged.sequence(tokens, index, 0, true, reported);
  }

  [[nodiscard]] QC_HD Sequence sequence(const CheckedBatch& checked, int index) const {
    return sequence(checked.run(index), index, faults);
  }

  // The same, unless another sequence spoils it. It reports nothing, and has no length after a fault.
  [[nodiscard]] QC_HD Sequence presumed_sequence(int index) const {
    return sequence(ragged.own_run(index), index, Faults{});
  }

  // One column of one head. See RaggedBatch.
  QC_HD void mark_outputs(const CheckedBatch& checked, const Sequence& of, int head, int column) const {
    ragged.mark_outputs(checked, of,
                        [&](int token, float value) { o.row(0, token, head).put(column, value); });
  }

  // After a bad decay.
  QC_HD void spoil_outputs(const Sequence& of, int head, int column) const {
    QC_ROLLED
    for (int token = 0; token < of.length; ++token) values(o, of, token, head).put(column, NAN);
  }

  [[nodiscard]] QC_HD Vector values(const View& tensor, const Sequence& of, int token, int head) const {
    return tensor.row(of.index, of.first + token, head);
  }
  [[nodiscard]] QC_HD Vector keys(const View& tensor, const Sequence& of, int token, int head) const {
    return values(tensor, of, token, head / (heads / key_heads));
  }

  [[nodiscard]] QC_HD float feature(Vector key, int column) const {
    if (!has_taylor_features) return key.get(column);
    if (column <= taylor_length) return column == 0 ? 1 : key.get(column - 1) * taylor_linear;
    const int pair = column - 1 - taylor_length;
    return key.get(pair / taylor_length) * key.get(pair % taylor_length) * taylor_square;
  }

  // As it is stored. Clears `is_valid` for a factor that is negative or not finite.
  [[nodiscard]] QC_HD float stored_decay(const Sequence& of, int token, int head, bool& is_valid) const {
    if (decay_kind == Decay::none) return 0;
    return checked_decay(values(decay, of, token, head).get(0), of, token, is_valid);
  }

  [[nodiscard]] QC_HD float checked_decay(float stored, const Sequence& of, int token, bool& is_valid) const {
    if (decay_kind == Decay::factors && !faults.check_scale(stored, "g", of.first + token)) is_valid = false;
    return stored;
  }

  [[nodiscard]] QC_HD float log_decay(float stored) const {
    return decay_kind == Decay::factors ? logf(stored) : decay_kind == Decay::slopes ? -stored : stored;
  }

  // A decay near 1 keeps more bits this way.
  [[nodiscard]] QC_HD float decay_minus_one(float stored) const {
    return decay_kind == Decay::factors ? stored - 1 : expm1f(log_decay(stored));
  }

  template <class Write, class Read>
  QC_HD void for_each_token(const Sequence& of, Write write, Read read) const {
    for (int first = 0; first < of.length; first += segment) {
      const int end = smaller(first + segment, of.length);
      for (int token = first; token < end; ++token) write(token);
      for (int token = first; token < smaller(end, of.length - missing_queries); ++token) read(token);
    }
  }
};

// The same elements, with two axes exchanged.
inline View swapped(View view, int axis, int other) {
  std::swap(view.strides[axis], view.strides[other]);
  return view;
}

}  // namespace qc::kernels::recurrent
