// rope_kv_insert inside a decoding kernel, with the same bits.
#pragma once

#include <kernels/attention/softmax.cuh>
#include <kernels/rowwise/gpu_thread_group.cuh>

#include "short_attention.hpp"

namespace qc::serving {

// One thread's 16 values of a new head, which `lanes` neighbouring threads share. Only load() reads the head
// itself, so the rest can come before the kernel that writes it has ended.
template <class T, int Width>
class NewHead {
  using ThreadGroup = GpuThreadGroup<WholeChunks<T::dtype>, 1, true>;
  using Values = Floats<chunk_length>;
  using Stored = Chunk<QC_F32>;  // A chunk of T is its first half.

 public:
  static constexpr int lanes = Width / (2 * chunk_length);

  QC_DEVICE NewHead(const NewTokens& tokens, int side, int token, int head, int64_t position)
      : tokens_(&tokens), turns_(tokens.present() && side != NewTokens::values) {
    const RotaryOf<true>& rotary = tokens.rotary;
    const int own = lane_index() % lanes * chunk_length;
    exists_ = own < rotary.width / 2;
    const int pair = exists_ ? own : 0;
    low_ = rotary.interleaved ? 2 * pair : pair;
    // Only a head that does not turn has an odd count of chunks.
    high_ =
        smaller(low_ + (rotary.interleaved ? chunk_length : rotary.width / 2), rotary.width - chunk_length);
    source_ = tokens.dense[side].row(token, head).data;
    const char* const weights = tokens.norms[side].weight.data;
    is_normed_ = weights != nullptr;
    has_position_ = turns_ && position >= 0 && position < rotary.max_positions;
    if (has_position_)
      load_two(angles_, rotary.cos_sin.row(position).data, pair, rotary.width / 2 + pair, true);
    if (is_normed_) load_two(norm_weights_, weights, low_, high_, is_f32());
  }

  QC_DEVICE void load() { load_two(given_, source_, low_, high_, is_f32()); }

  // To a row of T, in either memory.
  // `swizzle` changes the number of each chunk.
  QC_DEVICE void store(void* row, int swizzle = 0) const {
    const auto put = [&](int column, uint4 chunk) {
      if (exists_)
        *reinterpret_cast<uint4*>(static_cast<uint16_t*>(row) + (column ^ swizzle * chunk_length)) = chunk;
    };
    const Both<Values> values = turned();
    const bool is_copied = !turns_ && !is_f32();
    const auto rounded = [](const Values& all) { return ThreadGroup::rounded(T::dtype, all).parts[0]; };
    put(low_, is_copied ? given_.first.parts[0] : rounded(values.first));
    put(high_, is_copied ? given_.second.parts[0] : rounded(values.second));
  }

 private:
  [[nodiscard]] QC_DEVICE bool is_f32() const { return tokens_->dense[NewTokens::queries].dtype == QC_F32; }

  QC_DEVICE static void load_two(Both<Stored>& two, const char* row, int low, int high, bool is_wide) {
    const auto load_one = [&](Stored& chunk, int column) {
      const auto* from = reinterpret_cast<const uint4*>(row + column * (is_wide ? 4 : 2));
      chunk.parts[0] = from[0];
      if (is_wide) chunk.parts[1] = from[1];
    };
    load_one(two.first, low);
    load_one(two.second, high);
  }

  QC_DEVICE static Both<Values> widened(const Both<Stored>& two, bool is_wide) {
    const WholeChunks<T::dtype> cg;
    if (is_wide) return {as_floats(cg, two.first), as_floats(cg, two.second)};
    return {as_floats(cg, Chunk<T::dtype>{{two.first.parts[0]}}),
            as_floats(cg, Chunk<T::dtype>{{two.second.parts[0]}})};
  }

  [[nodiscard]] QC_DEVICE Both<Values> turned() const {
    const ThreadGroup cg({lanes, lane_index() % lanes});
    Both<Values> x = widened(given_, is_f32());
    if (!turns_) return x;
    if (!has_position_) return {invalid_values(cg), invalid_values(cg)};
    if (is_normed_) {
      const HeadNorm norm{true, {}, tokens_->norms[0].eps, tokens_->norms[0].weight_offset};
      const float gain = tokens_->rotary.gain_of(cg, norm, x, exists_);
      const Both<Values> weights = widened(norm_weights_, is_f32());
      x = {norm.weighted(cg, x.first, gain, weights.first),
           norm.weighted(cg, x.second, gain, weights.second)};
    }
    const Both<Values> angles = widened(angles_, true);
    return tokens_->rotary.interleaved ? turn_chunks<true>(cg, x, angles) : turn_chunks<false>(cg, x, angles);
  }

  const NewTokens* tokens_;
  const char* source_;
  int low_, high_;
  bool turns_, exists_, is_normed_, has_position_;
  Both<Stored> given_, norm_weights_, angles_;
};

// Lane i holds the indices of new token i. Every lane calls its functions.
struct LaneTokens {
  int32_t slots[2] = {-1, -1};
  int64_t position = 0;

  LaneTokens() = default;
  QC_DEVICE LaneTokens(const AttentionProblem& problem, const NewTokens& tokens) : position(lane_index()) {
    if (!tokens.present() || lane_index() >= problem.queries.count) return;
    QC_UNROLL
    for (int side = 0; side < 2; ++side) {
      const int64_t slot = fresh_element<int64_t>(tokens.slots[side], lane_index(), 0);
      slots[side] = static_cast<int32_t>(clamped<int64_t>(slot, -1, INT32_MAX));
    }
    if (tokens.rotary.positions.present())
      position = fresh_element<int64_t>(tokens.rotary.positions, lane_index(), 0);
  }

  [[nodiscard]] QC_DEVICE int64_t position_of(int token) const { return __shfl_sync(~0U, position, token); }

  // Null if it is not written. Reports the token's faults.
  [[nodiscard]] QC_DEVICE char* cached_row(const AttentionProblem& problem, const NewTokens& tokens, int side,
                                           int token, int kv_head) const {
    problem.faults.check_index(position_of(token), tokens.rotary.max_positions, "positions", token);
    const int32_t slot = __shfl_sync(~0U, side == 0 ? slots[0] : slots[1], token);
    if (!problem.faults.check_used(slot, tokens.pages.count * tokens.pages.rows, "slot_mapping", token))
      return nullptr;
    const int page = tokens.by_rows.quotient(slot);
    const View& cache = side == NewTokens::keys ? problem.k.data : problem.v.data;
    return cache.row(page - tokens.first_page, slot - page * tokens.pages.rows, kv_head).data;
  }
};

}  // namespace qc::serving
