// Quantizes x by the rule of int8_rule.hpp, after its norm or gate if it has one. A block takes a token, and
// a thread two rotations of each pass.
#pragma once

#include <kernels/common/chunks.cuh>
#include <kernels/qgemm/helper_kernels.hpp>
#include <kernels/qgemm/params.hpp>
#include <quixicore/sdk/cuda/threads.cuh>

namespace qc::kernels {

// What a block knows of each k-tile of its token.
struct KTileNotes {
  uint32_t magnitudes[most_int8_cols / k_tile_cols];
  float inverse_scales[most_int8_cols / k_tile_cols];
};

template <qc_dtype Dtype, bool HasPrologue>
class TokenQuantizer {
  static constexpr uint32_t k_tile_lanes = k_tile_cols / rotated_cols;

 public:
  QC_DEVICE TokenQuantizer(const Quantizing& job, KTileNotes& notes)
      : job_(job), notes_(notes), rotations_(job.cols / rotated_cols) {}

  // The second loop goes backwards, so its first pass finds the values still in registers.
  QC_DEVICE void run() {
    const uint32_t pass = rotations_per_thread * blockDim.x;
    uint32_t first = 0;
    QC_ROLLED
    for (;; first += pass) {
      load(first);
      for_each_own(first, [&](uint32_t rotation, const float* values) { measure(rotation, values); });
      if (first + pass >= rotations_) break;
    }
    __syncthreads();
    if (threadIdx.x < 32) choose_scales();
    __syncthreads();
    QC_ROLLED
    for (;; load(first -= pass)) {
      for_each_own(first, [&](uint32_t rotation, const float* values) { encode(rotation, values); });
      if (first == 0) break;
    }
  }

 private:
  template <class Body>
  QC_DEVICE void for_each_own(uint32_t first, Body body) {
    QC_UNROLL
    for (int i = 0; i < rotations_per_thread; ++i) body(first + i * blockDim.x + threadIdx.x, values_[i]);
  }

  // A thread past the end repeats the last rotation, which changes no k-tile's magnitude.
  [[nodiscard]] QC_DEVICE Chunk<Dtype>* place(const Rows& rows, uint32_t rotation) const {
    return reinterpret_cast<Chunk<Dtype>*>(static_cast<char*>(rows.data) +
                                           blockIdx.x * rows.stride * float_bytes(Dtype)) +
           2 * smaller(rotation, rotations_ - 1);
  }

  // Each value becomes change(value, that of the rows), rounded as the separate operation would leave it.
  template <class Change>
  QC_DEVICE void combine(uint32_t first, const Rows& rows, Change change) {
    for_each_own(first, [&](uint32_t rotation, float* values) {
      const Chunk<Dtype>* own = place(rows, rotation);
      const Chunk<Dtype> chunks[2] = {own[0], own[1]};
      QC_UNROLL
      for (int i = 0; i < rotated_cols; ++i)
        values[i] = change(values[i], chunks[i / chunk_length][i % chunk_length]);
    });
  }

  QC_DEVICE void load(uint32_t first) {
    combine(first, job_.x, [](float /*old*/, float x) { return x; });
    if constexpr (HasPrologue) job_.prologue.weight != nullptr ? normalise() : gate(first);
    for_each_own(first, [&](uint32_t /*rotation*/, float* values) { rotate_columns(values); });
  }

  QC_DEVICE void gate(uint32_t first) {
    const Prologue& prologue = job_.prologue;
    combine(first, prologue.up, [&](float x, float up) { return rounded_to(Dtype, prologue.gate(x) * up); });
  }

  QC_DEVICE void normalise() {
    const Prologue& norm = job_.prologue;
    if (norm.residual.data != nullptr)
      combine(0, norm.residual, [](float x, float residual) { return rounded_to(Dtype, x + residual); });
    float squares = 0;
    for_each_own(0, [&](uint32_t rotation, const float* values) {
      if (rotation >= rotations_) return;
      QC_UNROLL
      for (int i = 0; i < rotated_cols; ++i) squares = fmaf(values[i], values[i], squares);
      QC_UNROLL
      for (int i = 0; i < 2 && norm.sum.data != nullptr; ++i)
        place(norm.sum, rotation)[i] = Chunk<Dtype>::of(values + i * chunk_length);
    });
    const float rstd = 1 / sqrtf(block_reduce(squares, Add{}) / static_cast<float>(job_.cols) + norm.eps);
    combine(0, {const_cast<void*>(norm.weight), 0}, [&](float x, float weight) {
      return rounded_to(Dtype, x * rstd * (weight + norm.weight_offset));
    });
  }

  QC_DEVICE void measure(uint32_t rotation, const float* values) const {
    // The first value is the sum of all, so NaN cannot hide from it.
    float largest = fabsf(values[1]);
    QC_UNROLL
    for (int i = 2; i < rotated_cols; ++i) largest = fmaxf(largest, fabsf(values[i]));
    uint32_t bits = larger(float_bits(largest), float_bits(values[0]) & 0x7FFFFFFFU);
    QC_UNROLL
    for (int distance = 1; distance < k_tile_lanes; distance *= 2)
      bits = larger(bits, __shfl_xor_sync(~0U, bits, distance));
    if (rotation < rotations_) notes_.magnitudes[rotation / k_tile_lanes] = bits;
  }

  // By one warp.
  QC_DEVICE void choose_scales() const {
    const int k_tiles = ceil_div(job_.cols, k_tile_cols);
    uint32_t largest = 0, loads = 0;
    QC_ROLLED
    for (int i = lane_index(); i < k_tiles; i += 32) largest = larger(largest, notes_.magnitudes[i]);
    TokenRange range({__reduce_max_sync(~0U, largest)});
    QC_ROLLED
    for (int i = lane_index(); i < k_tiles; i += 32) loads += range.load({notes_.magnitudes[i]});
    range.limit(__reduce_add_sync(~0U, loads), k_tiles);
    QC_ROLLED
    for (int i = lane_index(); i < k_tiles; i += 32) {
      const int halvings = range.halvings({notes_.magnitudes[i]});
      const int64_t at = int64_t{i} * gridDim.x + blockIdx.x;
      notes_.inverse_scales[i] = range.inverse_scale(halvings);
      job_.scales[at] = range.scale(halvings);
      job_.shifts[at] = no_shift - halvings + range.halvings({notes_.magnitudes[larger(i - 1, 0)]});
    }
  }

  QC_DEVICE void encode(uint32_t rotation, const float* values) const {
    if (rotation >= rotations_) return;
    const float inverse = notes_.inverse_scales[rotation / k_tile_lanes];
    uint32_t words[4];
    QC_UNROLL
    for (int i = 0; i < 4; ++i) {
      const auto code = [&](int j) { return float_bits(with_code(values[4 * i + j], inverse)); };
      words[i] =
          __byte_perm(__byte_perm(code(0), code(1), 0x40), __byte_perm(code(2), code(3), 0x40), 0x5410);
    }
    job_.codes[uint64_t{blockIdx.x} * rotations_ + rotation] = {words[0], words[1], words[2], words[3]};
  }

  const Quantizing& job_;
  KTileNotes& notes_;
  const uint32_t rotations_;
  float values_[rotations_per_thread][rotated_cols];
};

template <qc_dtype Dtype, bool HasPrologue>
__global__ void __launch_bounds__(most_quantizing_threads, 2)
    quantize_tokens(const __grid_constant__ Quantizing job) {
  __shared__ KTileNotes notes;
  let_next_kernel_start();
  // The product waits only for this kernel, so one block does wait for the work on the weights.
  if (!job.follows_expansion || blockIdx.x + 1 == gridDim.x) wait_for_previous_kernel();
  if (job.block_expert != nullptr && job.block_expert[job.by_block_tokens.quotient(blockIdx.x)] < 0) return;
  TokenQuantizer<Dtype, HasPrologue>(job, notes).run();
}

}  // namespace qc::kernels
