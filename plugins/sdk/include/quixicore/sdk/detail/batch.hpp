// Sequences that lie side by side or end to end, and the parts into which they are cut.
#pragma once

#include <quixicore/sdk/detail/arguments.hpp>

namespace qc::sdk::detail {

struct TokenRun {
  int32_t first;
  int32_t count;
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

  // Empty if its offsets are wrong.
  [[nodiscard]] QC_HD TokenRun run(int batch, const Faults& faults, const char* name) const {
    if (!offsets.present()) return {0, tokens};
    const int32_t first = offsets.at<int32_t>(batch);
    const int32_t end = offsets.at<int32_t>(batch + 1);
    const bool valid = faults.check_index(first, tokens + 1, name, batch) &&
                       faults.check(end >= first && end <= tokens, QC_FAULT_INDEX, name, batch + 1, end);
    return valid ? TokenRun{first, end - first} : TokenRun{0, 0};
  }

  // Enough for any offsets, and at least one for each sequence.
  [[nodiscard]] QC_HD int64_t parts(int rows_per_token, int rows_per_part) const {
    const int64_t rows = int64_t{tokens} * rows_per_token;
    if (offsets.present()) return count > 0 ? rows / rows_per_part + count : 0;
    return count * ceil_div<int64_t>(rows, rows_per_part);
  }

  [[nodiscard]] QC_HD SequencePart part(int number, int rows_per_token, int rows_per_part) const {
    if (!offsets.present()) {
      const int each = ceil_div(tokens * rows_per_token, rows_per_part);
      return {number / each, number % each};
    }
    const auto start = [&](int batch) {
      return clamped(offsets.at<int32_t>(batch), 0, tokens) * rows_per_token / rows_per_part + batch;
    };
    const int batch = last_where([&](int candidate) { return start(candidate) <= number; });
    return {batch, number - start(batch)};
  }

  // The only sequence that can hold a token.
  [[nodiscard]] QC_HD int sequence_near(int token) const {
    return last_where([&](int batch) { return offsets.at<int32_t>(batch) <= token; });
  }

 private:
  template <class Holds>
  [[nodiscard]] QC_HD int last_where(Holds holds) const {
    int low = 0;
    for (int high = count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (holds(middle) ? low : high) = middle;
    }
    return low;
  }
};

}  // namespace qc::sdk::detail
