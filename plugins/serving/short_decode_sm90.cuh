// Decoding over short contexts, where latency is all. A cluster takes up to 8 heads of one sequence, and its
// blocks share out the keys. A lone warp issues an instruction every five cycles or so, and so each round
// of a block's keys goes through three brief steps, which are cut differently among the warps:
//
//   scores    32 keys of all heads     keys * transpose(q)
//   weights   all keys of one head     the softmax, with one maximum for the whole block
//   outputs   16 columns of all heads  transpose(values) * weights, which leaves nothing to add across warps
#pragma once

#include "short_keys_sm90.cuh"

namespace qc::serving {

#if __CUDA_ARCH__ >= 900
// For values that are not NaN.
QC_DEVICE float largest_in_warp(float value) {
  const auto ordered = [](int bits) { return bits ^ (bits >> 31 & INT32_MAX); };
  return float_from_bits(ordered(__reduce_max_sync(~0U, ordered(static_cast<int>(float_bits(value))))));
}

template <class T, int Width>
class ShortSteps {
  using Storage = ShortStorage<Width>;
  using Block = ShortBlock<Width>;

 public:
  RowMass mass;  // of the warp's head
  float acc[Block::warp_tiles][4] = {};

  QC_DEVICE ShortSteps(const Block& block, const Sequence& sequence)
      : block_(block),
        slope_(scoring_.slope(block.first_head + smaller(block.warp, block.heads - 1))),
        position_(AttentionProblem::position(sequence, 0)) {
    if (sequence.is_spoilt()) mass.total = NAN;
  }

  QC_DEVICE void score(SwizzledTile<Width> keys) const {
    const int lane = lane_index();
    const uint32_t own_q = SharedTile<Width>{shared_.new_rows}.from(lane % 8, lane / 8 * 8).address();
    const uint32_t own_keys = shared_address(keys.at(lane % 16, lane / 16 * 8));
    float sums[2][2][4] = {};  // Two chains for each 16 keys halve the latency.
    QC_UNROLL
    for (int column = 0; column < Width; column += 32) {
      uint32_t q[4], left[4];
      load_matrices(q, own_q + 2 * column);
      QC_UNROLL
      for (int i = 0; i < 4; ++i) {
        load_matrices(left, keys.moved(own_keys, i / 2 * 16, column + i % 2 * 16));
        T::mma(sums[i / 2][i % 2], left, q[i % 2 * 2], q[i % 2 * 2 + 1]);
      }
    }
    QC_UNROLL
    for (int e = 0; e < 8; ++e)
      shared_.scores[acc_column(e % 2)][32 * block_.warp + acc_row(e / 2)] =
          sums[e / 4][0][e % 4] + sums[e / 4][1][e % 4];
  }

  QC_DEVICE void weigh(int first_key) {
    float* const row = shared_.scores[block_.warp];
    float scores[Storage::key_warps], biases[Storage::key_warps];
    QC_UNROLL
    for (int i = 0; i < Storage::key_warps; ++i) {
      scores[i] = row[32 * i + lane_index()] * scoring_.scale;
      biases[i] = shared_.biases[32 * i + lane_index()];
    }
    if (scoring_.softcap > 0 || scoring_.alibi.present()) [[unlikely]] {
      QC_UNROLL
      for (int i = 0; i < Storage::key_warps; ++i) {
        if (scoring_.softcap > 0)
          scores[i] = scoring_.softcap * quick_tanh(__fdividef(scores[i], scoring_.softcap));
        scores[i] =
            fmaf(slope_, static_cast<float>(first_key + 32 * i + lane_index() - position_), scores[i]);
      }
    }
    float largest = mass.largest;
    QC_UNROLL
    for (int i = 0; i < Storage::key_warps; ++i) {
      scores[i] = biases[i] == absent ? -INFINITY : scores[i] + biases[i];
      largest = fmaxf(largest, scores[i]);
    }
    largest = largest_in_warp(largest);
    const auto weight_of = [&](float score) {
      return quick_exp2((score - (largest == -INFINITY ? 0 : largest)) * log2_of_e);
    };
    const float rescale = shared_.rescale[block_.warp] = weight_of(mass.largest);
    mass = {largest, mass.total * rescale};
    lane_total_ = 0;
    __syncwarp();
    QC_UNROLL
    for (int i = 0; i < Storage::key_warps; ++i) {
      const float weight = weight_of(scores[i]);
      lane_total_ += weight;
      reinterpret_cast<uint16_t*>(row)[32 * i + lane_index()] = static_cast<uint16_t>(T::pack(weight, 0));
    }
  }

  QC_DEVICE void add_values() {
    const int lane = lane_index();
    const SwizzledTile<Width> values{shared_.tiles[1]};
    const uint32_t own_weights = shared_address(shared_.scores[lane % 8]) + lane / 8 * 16;
    const float2 rescale = reinterpret_cast<const float2*>(shared_.rescale)[lane % 4];
    mass.total += warp_reduce(lane_total_, Add{});
    QC_UNROLL
    for (int i = 0; i < Block::warp_tiles; ++i) {
      const int column = 16 * (block_.warp + i * Storage::warps);
      if (Storage::column_tiles < Storage::warps && column >= Width) break;
      const uint32_t own_values =
          shared_address(values.at(lane % 8 + lane / 16 * 8, column + lane / 8 % 2 * 8));
      float sums[2][4] = {};
      QC_UNROLL
      for (int key = 0; key < Storage::keys; key += 32) {
        uint32_t weights[4], left[4];
        load_matrices(weights, own_weights + 2 * key);
        QC_UNROLL
        for (int half = 0; half < 2; ++half) {
          load_transposed_matrices(left, own_values + (key + 16 * half) * values.stride);
          T::mma(sums[half], left, weights[2 * half], weights[2 * half + 1]);
        }
      }
      QC_UNROLL
      for (int e = 0; e < 4; ++e)
        acc[i][e] = fmaf(acc[i][e], e % 2 == 0 ? rescale.x : rescale.y, sums[0][e] + sums[1][e]);
    }
  }

 private:
  const Block& block_;
  Storage& shared_ = block_.shared;
  const Scoring& scoring_ = block_.problem.scoring;
  float slope_;
  int position_;
  float lane_total_ = 0;  // of this round
};

// A warp's keys of the next round start on their way as soon as it has scored these, and the values once all
// warps have added these.
template <class T, int Width>
QC_DEVICE void attend_in_rounds(const ShortBlock<Width>& block, const ShortKeys<T, Width>& keys,
                                typename ShortKeys<T, Width>::Key key, ShortSteps<T, Width>& steps) {
  constexpr int round = ShortStorage<Width>::keys;
  bool met_bad_page = false;
  QC_ROLLED
  for (int first = keys.range.begin;; first += round) {
    const bool has_next = first + round < keys.range.end;
    auto next = key;
    if (keys.has_keys()) {
      PageEntry entry;
      if (has_next) entry = keys.look_up(first + round);
      wait_for_copies<1>();
      __syncwarp();
      keys.place_new_rows(NewTokens::keys, key);
      steps.score(keys.tile(NewTokens::keys));
      block.shared.biases[threadIdx.x] = key.bias;
      met_bad_page |= key.place.is_bad();
      if (has_next) {
        __syncwarp();
        keys.start_copying(NewTokens::keys, next = keys.locate(entry));
        keys.describe(next, first + round);
      }
      commit_copies();
    }
    __syncthreads();
    if (block.warp < block.heads) steps.weigh(first);
    wait_for_copies<1>();
    __syncwarp();
    keys.place_new_rows(NewTokens::values, key);
    __syncthreads();
    steps.add_values();
    if (!has_next) break;
    __syncthreads();
    if (keys.has_keys()) keys.start_copying(NewTokens::values, key = next);
    commit_copies();
  }
  block.problem.faults.check(!met_bad_page, QC_FAULT_INDEX, "block_table", block.batch, 0);
}
#endif

// The grid is a cluster by head groups by sequences.
template <class T, int Width>
__global__ void __launch_bounds__(32 * ShortShape::warps, 2)
    short_decode_sm90(const __grid_constant__ AttentionProblem problem,
                      const __grid_constant__ NewTokens tokens) {
#if __CUDA_ARCH__ >= 900
  using Keys = ShortKeys<T, Width>;
  using Head = NewHead<T, Width>;
  let_next_kernel_start();
  const int per_head = ceil_div(problem.group, +ShortShape::head_rows);
  const auto head_group = static_cast<int>(blockIdx.y);
  const ShortBlock<Width> block{problem, head_group / per_head,
                                head_group % per_head * ShortShape::head_rows};
  auto& shared = block.shared;
  if (problem.k.length < Width) {
    // No copy writes the columns past a short head.
    QC_ROLLED
    for (auto* at = reinterpret_cast<uint4*>(&shared) + threadIdx.x; at < static_cast<void*>(shared.scores);
         at += blockDim.x)
      *at = {};
    __syncthreads();
  }
  block.join_cluster();
  prefetch_parameter(problem);
  prefetch_parameter(tokens);
  Keys keys(block, tokens);
  const auto key = keys.start();
  ShortSteps<T, Width> steps(block, keys.sequence);

  // The last warps take the new rows, since the first have the keys.
  const int turn = ((ShortShape::warps - 1 - block.warp) * 32 + lane_index()) / Head::lanes;
  const int side = turn < block.heads ? NewTokens::queries : turn - block.heads;
  const int64_t position = keys.new_tokens.position_of(block.batch);
  if (turn < block.heads + (tokens.present() ? 2 : 0)) {
    const bool is_query = turn < block.heads;
    Head head(tokens, side, block.batch, is_query ? block.first_head + turn : block.kv_head, position);
    uint8_t* const row =
        SharedTile<Width>{shared.new_rows}.at(is_query ? turn : ShortShape::head_rows + side, 0);
    wait_for_previous_kernel();
    head.load();
    head.store(row);
  }
  wait_for_previous_kernel();
  __syncthreads();

  attend_in_rounds(block, keys, key, steps);
  block.send(steps.acc, steps.mass);
  // The last warps have the fewest outputs to write.
  if (const int written = ShortShape::warps - 1 - block.warp;
      written < 2 && block.first_row == 0 && block.rank == block.blocks - 1) {
    problem.faults.check(!keys.sequence.is_spoilt(), QC_FAULT_INDEX, "seq_lens", block.batch, 0);
    char* const row = tokens.present()
                          ? keys.new_tokens.cached_row(problem, tokens, written, block.batch, block.kv_head)
                          : nullptr;
    if (row != nullptr) keys.copy_own_row(written, row);
  }
  block.write_outputs();
#endif
}

}  // namespace qc::serving
