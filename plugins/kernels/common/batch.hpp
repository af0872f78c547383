// Sequences that lie side by side or end to end, and the parts into which they are cut.
#pragma once

#include <kernels/common/arguments.hpp>

namespace qc::kernels {

struct TokenRun {
  int32_t first;
  int32_t count;

  // It has no tokens, since nothing says which they would be.
  QC_HD static TokenRun spoilt() { return {-1, 0}; }
  [[nodiscard]] QC_HD bool is_spoilt() const { return first < 0; }
};

// One of the parts into which a sequence's rows are cut.
struct SequencePart {
  int32_t batch;
  int32_t index;  // may lie outside the sequence
};

struct Batch {
  int32_t count = 0;
  int32_t tokens = 0;  // of each sequence, or of all when there are offsets
  View offsets;        // prefix sums

  // Enough for any offsets, and at least one for each sequence.
  [[nodiscard]] QC_HD int64_t parts(int rows_per_token, int rows_per_part) const {
    const int64_t rows = int64_t{tokens} * rows_per_token;
    if (offsets.present()) return count > 0 ? rows / rows_per_part + count : 0;
    return count * ceil_div<int64_t>(rows, rows_per_part);
  }

  // By its own two offsets alone. CheckedBatch also looks at the others.
  [[nodiscard]] QC_HD TokenRun own_run(int sequence) const {
    if (!offsets.present()) return {0, tokens};
    const int32_t* ends = reinterpret_cast<const int32_t*>(offsets.data) + sequence;
    const bool is_valid = ends[0] >= 0 && ends[0] <= ends[1] && ends[1] <= tokens;
    return is_valid ? TokenRun{ends[0], ends[1] - ends[0]} : TokenRun::spoilt();
  }
};

// For code that only some lanes of a warp may reach.
QC_HD uint32_t converged_lanes() {
#ifdef __CUDA_ARCH__
  return __activemask();
#else
  return 1;
#endif
}

// A batch whose offsets have been checked. A sequence is spoilt if its two offsets are out of range or out of
// order, or if it is out of order with another whose offsets are not. The others never overlap.
//
// A stray token is in none of those others. It is padding if all is well, and else it shares in the fault.
class CheckedBatch {
 public:
  // On a GPU those lanes make it together.
  QC_HD CheckedBatch(const Batch& batch, const Faults& faults, const char* name, uint32_t lanes = ~0U)
      : batch_(batch), is_sound_(!batch.offsets.present() || are_all_valid(lanes)) {
    if (is_sound_) return;
    int wrong = 0;
#ifndef __CUDA_ARCH__
    while (is_valid(wrong)) ++wrong;
    if (offset(wrong) >= 0 && offset(wrong) <= batch.tokens) ++wrong;
#endif
    faults.check(false, QC_FAULT_INDEX, name, wrong, offset(wrong));
  }

  [[nodiscard]] QC_HD bool is_sound() const { return is_sound_; }

  // Then no sequence is spoilt, and no token is stray.
  [[nodiscard]] QC_HD bool covers_all_tokens() const {
    if (!batch_.offsets.present()) return true;
    const int begin = offset(0);
    const int end = offset(batch_.count);
    return is_sound_ && begin == 0 && end == batch_.tokens;
  }

  [[nodiscard]] QC_HD TokenRun run(int sequence) const {
    if (!batch_.offsets.present()) return {0, batch_.tokens};
    if (!is_sound_ && is_spoilt(sequence)) return TokenRun::spoilt();
    return {offset(sequence), offset(sequence + 1) - offset(sequence)};
  }

  // Of those that Batch::parts counts.
  [[nodiscard]] QC_HD SequencePart part(int number, int rows_per_token, int rows_per_part) const {
    if (!batch_.offsets.present()) {
      const int each = ceil_div(batch_.tokens * rows_per_token, rows_per_part);
      return {number / each, number % each};
    }
    const auto start = [&](int sequence) {
      return clamped(offset(sequence), 0, batch_.tokens) * rows_per_token / rows_per_part + sequence;
    };
    const int sequence = search([&](int candidate) { return start(candidate) <= number; });
    return {sequence, number - start(sequence)};
  }

  struct Holder {
    int sequence;
    TokenRun run;  // empty for a stray token
  };

  [[nodiscard]] QC_HD Holder holder_of(int token) const {
    const int sequence = search([&](int candidate) { return offset(candidate) <= token; });
    const TokenRun found = run(sequence);
    return {sequence, token >= found.first && token - found.first < found.count ? found : TokenRun{0, 0}};
  }

  // What a stray token's outputs become.
  [[nodiscard]] QC_HD float stray_value() const { return is_sound_ ? 0 : NAN; }
  [[nodiscard]] QC_HD uint8_t stray_byte() const { return is_sound_ ? 0 : invalid_byte; }

  // Calls mark(token) for the stray ones among the tokens first, first + step and so on.
  template <class Mark>
  QC_HD void for_each_stray(int64_t first, int64_t step, Mark mark) const {
    if (covers_all_tokens()) return;
    const int begin = offset(0);
    const int end = offset(batch_.count);
    QC_ROLLED
    for (int64_t token = first; token < batch_.tokens; token += step) {
      if (is_sound_ ? token < begin || token >= end : holder_of(static_cast<int>(token)).run.count == 0)
        mark(static_cast<int>(token));
    }
  }

 private:
  [[nodiscard]] QC_HD int32_t offset(int index) const {
    return reinterpret_cast<const int32_t*>(batch_.offsets.data)[index];
  }

  [[nodiscard]] QC_HD bool is_valid(int sequence) const {
    const auto first = static_cast<uint32_t>(offset(sequence));
    const auto end = static_cast<uint32_t>(offset(sequence + 1));
    return larger(first, end) <= smaller(end, static_cast<uint32_t>(batch_.tokens));
  }

  [[nodiscard]] QC_HD bool has_tokens(int sequence) const {
    return is_valid(sequence) && offset(sequence) < offset(sequence + 1);
  }

  [[nodiscard]] QC_HD bool are_all_valid([[maybe_unused]] uint32_t lanes) const {
    bool all = true;
#ifdef __CUDA_ARCH__
    const int lane = static_cast<int>(threadIdx.x % 32);
    const int rank = lanes == ~0U ? lane : __popc(lanes & ((1U << lane) - 1));
    // Repeating the last saves branches, across which the compiler would not move loads.
    QC_ROLLED
    for (int first = 0; first < batch_.count; first += 2 * __popc(lanes)) {
      all &= is_valid(smaller(first + rank, batch_.count - 1));
      all &= is_valid(smaller(first + rank + __popc(lanes), batch_.count - 1));
    }
    return __all_sync(lanes, all);
#else
    for (int sequence = 0; sequence < batch_.count; ++sequence) all &= is_valid(sequence);
    return all;
#endif
  }

  [[nodiscard]] QC_HD bool is_spoilt(int sequence) const {
    bool spoilt = !is_valid(sequence);
    QC_ROLLED
    for (int other = 0; other < batch_.count && !spoilt; ++other) {
      spoilt = other != sequence && has_tokens(other) &&
               offset(smaller(other, sequence) + 1) > offset(larger(other, sequence));
    }
    return spoilt;
  }

  // The sequence whose start is the last that `is_reached`. Bisection needs offsets that are in order.
  template <class IsReached>
  [[nodiscard]] QC_HD int search(IsReached is_reached) const {
    int low = 0;
    if (!is_sound_) {
      QC_ROLLED
      for (int sequence = 0; sequence < batch_.count; ++sequence)
        low = has_tokens(sequence) && is_reached(sequence) ? sequence : low;
      return low;
    }
    for (int high = batch_.count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (is_reached(middle) ? low : high) = middle;
    }
    return low;
  }

  const Batch& batch_;
  bool is_sound_;
};

}  // namespace qc::kernels
