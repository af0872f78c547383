// How a warp of short_decode_sm90 brings its 32 keys and values of each round to shared memory.
//
// No block can wait for another to write the cache. So a warp that meets a new token's slot among its keys
// puts that row over what it has read.
#pragma once

#include <cfloat>

#include "new_tokens.cuh"
#include "short_merge_sm90.cuh"

namespace qc::serving {

// By a warp, for a token of another sequence. That is rare, so it is kept out of the loop's way.
template <class T, int Width>
__device__ __noinline__ void make_new_row(const NewTokens& tokens, int side, int token, int head,
                                          int64_t position, void* to, int swizzle) {
  if (lane_index() >= NewHead<T, Width>::lanes) return;
  NewHead<T, Width> row(tokens, side, token, head, position);
  row.load();
  row.store(to, swizzle);
}

// The bias of a key that is not there, which no mask can hold. A query of NaN would survive minus infinity.
inline constexpr float absent = FLT_MAX;

#if __CUDA_ARCH__ >= 900
template <class T, int Width>
class ShortKeys {
  using Storage = ShortStorage<Width>;
  using Tile = typename Storage::Tile;

 public:
  // A lane's key.
  struct Key {
    RowPlace place = no_row;
    float bias = absent;       // NaN in a bad page
    int tokens[2] = {-1, -1};  // whose key, and whose value, go to its slot
  };

  Sequence sequence;
  KeyRange range;  // the block's

  LaneTokens new_tokens;

  QC_DEVICE ShortKeys(const ShortBlock<Width>& block, const NewTokens& tokens)
      : block_(block), tokens_(tokens) {}

  // Sends the first round on its way. Each step from a length to a page to a key is a trip to memory, so they
  // are taken before the previous kernel has ended. Unless it is known to leave them alone, they are then
  // checked beside the copies, and taken again if they were wrong.
  QC_DEVICE Key start() {
    Key key;
    QC_ROLLED
    for (bool is_guess = !tokens_.reads_early;; is_guess = false) {
      sequence = problem_.decoding_sequence<true>(block_.batch, {});
      find_range();
      const PageEntry entry = look_up(range.begin);
      key = locate(entry);
      Sequence again = sequence;
      PageEntry entry_again = entry;
      const bool only_clears = is_guess && __all_sync(~0U, !key.place.exists());  // which need not wait
      if (only_clears) start_copying_both(key);
      if (is_guess) {
        prefetch(key);
        wait_for_previous_kernel();
        again = problem_.decoding_sequence<true>(block_.batch, {});
        entry_again = look_up(range.begin);
      }
      new_tokens = {problem_, tokens_};
      if (!only_clears) start_copying_both(key);
      if (__all_sync(~0U, again.keys.first == sequence.keys.first && again.cached == sequence.cached &&
                              entry_again.page == entry.page && entry_again.shown == entry.shown))
        break;
      wait_for_all_copies();
      __syncwarp();
    }
    if (has_keys()) describe(key, range.begin);
    return key;
  }

  [[nodiscard]] QC_DEVICE bool has_keys() const { return block_.warp < Storage::key_warps; }

  // For the round that starts at that key. Only this loads.
  [[nodiscard]] QC_DEVICE PageEntry look_up(int first) const {
    return problem_.look_up(sequence, first + static_cast<int>(threadIdx.x), has_keys() ? range.end : 0);
  }

  [[nodiscard]] QC_DEVICE Key locate(PageEntry entry) const {
    const RowPlace place = problem_.table.place(entry, block_.batch, block_.kv_head, {});
    return {place, place.exists() ? 0 : place.is_bad() ? NAN : absent};
  }

  QC_DEVICE void describe(Key& key, int first) const {
    const Mask& mask = problem_.mask;
    if (key.place.exists() && mask.values.present() &&
        mask.row(block_.batch, 0, problem_.keys.tokens, true).adds_values)
      key.bias =
          mask.values.row(block_.batch).get(sequence.keys.first + first + static_cast<int>(threadIdx.x));
    if (!tokens_.present()) return;
    const int32_t slot = key.place.exists()
                             ? (tokens_.first_page + key.place.outer) * tokens_.pages.rows + key.place.inner
                             : -2;
    QC_ROLLED
    for (int token = 0; token < problem_.queries.count; ++token) {
      QC_UNROLL
      for (int side = 0; side < 2; ++side) {
        if (__shfl_sync(~0U, new_tokens.slots[side], token) == slot) key.tokens[side] = token;
      }
    }
  }

  QC_DEVICE void start_copying(int side, const Key& key) const {
    Tile{tile(side).bytes}.start_copying(cached(side, key), problem_.k.length);
  }

  // Once the copy has arrived, and the block's new rows are there.
  QC_DEVICE void place_new_rows(int side, const Key& key) const {
    QC_ROLLED
    for (uint32_t left = __ballot_sync(~0U, key.tokens[side] >= 0); left != 0; left &= left - 1) {
      const int row = __ffs(static_cast<int>(left)) - 1;
      const int token = __shfl_sync(~0U, key.tokens[side], row);
      uint8_t* const to = tile(side).bytes + row * Tile::stride;
      if (token == block_.batch) [[likely]] {
        copy_own_row(side, to, swizzle_of(row));
      } else {
        make_new_row<T, Width>(tokens_, side, token, block_.kv_head, new_tokens.position_of(token), to,
                               swizzle_of(row));
      }
      __syncwarp();
    }
  }

  // The sequence's new key or value, to either memory.
  QC_DEVICE void copy_own_row(int side, void* to, int swizzle = 0) const {
    const auto* from = reinterpret_cast<const uint4*>(
        SharedTile<Width>{block_.shared.new_rows}.at(Storage::head_rows + side, 0));
    if (lane_index() * chunk_length < problem_.k.length)
      static_cast<uint4*>(to)[lane_index() ^ swizzle] = from[lane_index()];
  }

  [[nodiscard]] QC_DEVICE SwizzledTile<Width> tile(int side) const {
    return {block_.shared.tiles[side] + block_.warp * Tile::bytes};
  }

 private:
  QC_DEVICE void start_copying_both(const Key& key) const {
    QC_ROLLED
    for (int side = 0; side < 2 && has_keys(); ++side) {
      start_copying(side, key);
      commit_copies();
    }
  }

  QC_DEVICE void find_range() {
    const KeyRange all = problem_.visible_keys(sequence, 0, 0);
    const int share = round_up((all.end - all.begin + block_.blocks - 1) >> (__ffs(block_.blocks) - 1), 16);
    const int begin = all.begin + block_.rank * share;
    range = uniform_range({begin, clamped(all.end, begin, begin + share)});
  }

  QC_DEVICE void prefetch(const Key& key) const {
    QC_ROLLED
    for (int offset = 0; key.place.exists() && offset < Tile::row_bytes(problem_.k.length); offset += 128) {
      prefetch_line(cached(0, key) + offset);
      prefetch_line(cached(1, key) + offset);
    }
  }

  [[nodiscard]] QC_DEVICE const char* cached(int side, const Key& key) const {
    return key.place.exists() ? (side == 0 ? problem_.k : problem_.v).row(key.place).data : nullptr;
  }

  const ShortBlock<Width>& block_;
  const AttentionProblem& problem_ = block_.problem;
  const NewTokens& tokens_;
};
#endif

}  // namespace qc::serving
