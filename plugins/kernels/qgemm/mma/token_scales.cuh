// How int8 accumulators follow the scales of x. From one k-tile to the next a token's scale changes by a
// power of two, so one shift brings an accumulator to the new unit, and it stays an integer until the last
// k-tile.
//
// A stage has a shift for each token, and then room for the scales, which only the last k-tile brings.
#pragma once

#include <kernels/qgemm/params.hpp>
#include <quixicore/sdk/cuda/shared.cuh>

namespace qc::kernels {

QC_DEVICE int32_t shifted(int32_t sum, uint32_t shift) {
  return static_cast<int32_t>(static_cast<int64_t>(static_cast<uint64_t>(sum) << 32) >> shift);
}

// A lane's words for 16 tokens, which it has 8 accumulators for.
template <class Word>
struct alignas(16) TokenWords {
  Word words[4];

  QC_DEVICE static TokenWords load(const uint8_t* all, int first_token) {
    return reinterpret_cast<const TokenWords*>(all)[first_token / 4 + lane_index() % 4];
  }

  QC_DEVICE Word of_accumulator(int e) const { return words[e / 4 % 2 * 2 + e % 2]; }

  // Where a token's word goes, so that one load will do.
  QC_DEVICE static int position(int token) { return (token & ~14) | (token & 6) << 1 | (token & 8) >> 2; }
};

// Starts the copies for a k-tile, by that many threads.
template <int Tokens, int Threads>
QC_DEVICE void copy_token_scales(uint32_t to, const Int8Scales& scales, const Problem& problem,
                                 TokenTile tile, int k_tile, bool is_last, int thread) {
  const int64_t own = int64_t{k_tile} * problem.tokens + tile.first + thread;
  to += 4 * TokenWords<float>::position(thread);
  QC_UNROLL
  for (int first = 0; first < Tokens; first += Threads) {
    if (thread >= tile.count - first) break;
    copy_word_async(to + 4 * first, scales.shifts + own + first);
    if (is_last) copy_word_async(to + 4 * (Tokens + first), scales.of_tokens + own + first);
  }
}

}  // namespace qc::kernels
