// The LM head's epilogue, which keeps each token's best logits and stores none.
#pragma once

#include <quixicore/sdk/random.hpp>

namespace qc::kernels {
using namespace sdk;

// A score and its index in one integer. The larger key has the larger score, or else the lower index.
// Key 0 stands for no candidate, which is what minus infinity and NaN become.
QC_HD uint64_t selection_key(float score, uint32_t index) {
  if (!(score > -INFINITY)) return 0;
  const uint32_t bits = float_bits(score + 0.0F);  // The two zeros tie.
  return uint64_t{(bits & 0x80000000U) != 0 ? ~bits : bits | 0x80000000U} << 32 | ~index;
}

QC_HD int32_t selected_index(uint64_t key) {
  return key == 0 ? -1 : static_cast<int32_t>(~static_cast<uint32_t>(key));
}

QC_HD float selected_score(uint64_t key) {
  const auto bits = static_cast<uint32_t>(key >> 32);
  return key == 0 ? -INFINITY : float_from_bits((bits & 0x80000000U) != 0 ? bits & 0x7FFFFFFFU : ~bits);
}

// Turns one token's logits into the scores that compete.
struct Scorer {
  float inverse_temperature;
  bool noisy;
  uint32_t seed;
  uint32_t counter;

  [[nodiscard]] QC_HD uint64_t key(float logit, uint32_t index) const {
    const float score = logit * inverse_temperature;
    return selection_key(noisy ? score + random_gumbel(seed, counter, index) : score, index);
  }
};

// The LM head's token selection. Each pointer, when set, gives a value for each token.
struct Selection {
  uint64_t* keys;  // [tokens, n-tiles]: the best of each n-tile
  bool gumbel;
  float temperature;
  uint32_t seed;
  const float* temperatures;
  const uint32_t* seeds;
  const uint32_t* offsets;

  [[nodiscard]] QC_HD float temperature_of(int64_t token) const {
    return temperatures != nullptr ? temperatures[token] : temperature;
  }

  // Under a temperature that is negative or NaN, no score is finite.
  [[nodiscard]] QC_HD Scorer scorer(int64_t token) const {
    const float own = temperature_of(token);
    uint32_t counter = seeds != nullptr ? 0 : static_cast<uint32_t>(token);
    if (offsets != nullptr) counter = offsets[token];
    const float inverse = own == 0 ? 1 : 1 / own;
    return {own >= 0 ? inverse : NAN, gumbel && own > 0, seeds != nullptr ? seeds[token] : seed, counter};
  }
};

// Where the selected tokens go, as [tokens, count].
struct Selected {
  int32_t count;
  int32_t* index;
  float* score;  // may be null

  QC_HD void put(int64_t at, uint64_t key) const {
    index[at] = selected_index(key);
    if (score != nullptr) score[at] = selected_score(key);
  }
};

}  // namespace qc::kernels
