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

// Each rounds as the separate operation would.
template <qc_dtype Dtype>
struct PrologueSteps {
  QC_DEVICE static Chunk<Dtype>* chunks(const Rows& rows, int64_t token) {
    return reinterpret_cast<Chunk<Dtype>*>(static_cast<char*>(rows.data) +
                                           token * rows.stride * float_bytes(Dtype));
  }
  QC_DEVICE static Rows weights(const Prologue& norm) { return {const_cast<void*>(norm.weight), 0}; }

  QC_DEVICE static float gated(const Prologue& prologue, float x, float up) {
    return rounded_to(Dtype, prologue.gate(x) * up);
  }
  QC_DEVICE static float added(float x, float residual) { return rounded_to(Dtype, x + residual); }
  QC_DEVICE static float rstd(const Quantizing& job, float squares) {
    return 1 / sqrtf(squares / static_cast<float>(job.cols) + job.prologue.eps);
  }
  QC_DEVICE static float normed(const Prologue& norm, float x, float rstd, float weight) {
    return rounded_to(Dtype, x * rstd * (weight + norm.weight_offset));
  }
};

template <qc_dtype Dtype, bool HasPrologue>
class TokenQuantizer {
  using Steps = PrologueSteps<Dtype>;
  static constexpr uint32_t k_tile_lanes = k_tile_cols / rotated_cols;

 public:
  QC_DEVICE TokenQuantizer(const Quantizing& job, KTileNotes& notes)
      : job_(job), notes_(notes), rotations_(job.cols / rotated_cols) {
    if (job.outliers == nullptr) return;
    const Outlier* own = job.outliers + lane_index();
    if (__ldcg(&own->is_taken) != 0) {
      outlier_ = __ldcg(&own->column);
    } else if (threadIdx.x < outlier_slots) {
      job.outlier_values[blockIdx.x].of_slot[threadIdx.x] = 0;
    }
  }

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

  // A thread past the end repeats the last rotation.
  [[nodiscard]] QC_DEVICE Chunk<Dtype>* place(const Rows& rows, uint32_t rotation) const {
    return Steps::chunks(rows, blockIdx.x) + 2 * smaller(rotation, rotations_ - 1);
  }

  // Each value becomes change(value, that of the rows).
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
    for_each_own(first, [&](uint32_t rotation, float* values) { take_own_outlier(rotation, values); });
    for_each_own(first, [&](uint32_t /*rotation*/, float* values) { rotate_columns(values); });
  }

  QC_DEVICE void gate(uint32_t first) {
    const Prologue& prologue = job_.prologue;
    combine(first, prologue.up, [&](float x, float up) { return Steps::gated(prologue, x, up); });
  }

  QC_DEVICE void normalise() {
    const Prologue& norm = job_.prologue;
    if (norm.residual.data != nullptr)
      combine(0, norm.residual, [](float x, float residual) { return Steps::added(x, residual); });
    float squares = 0;
    for_each_own(0, [&](uint32_t rotation, const float* values) {
      if (rotation >= rotations_) return;
      QC_UNROLL
      for (int i = 0; i < rotated_cols; ++i) squares = fmaf(values[i], values[i], squares);
      QC_UNROLL
      for (int i = 0; i < 2 && norm.sum.data != nullptr; ++i)
        place(norm.sum, rotation)[i] = Chunk<Dtype>::of(values + i * chunk_length);
    });
    const float rstd = Steps::rstd(job_, block_reduce(squares, Add{}));
    combine(0, Steps::weights(norm),
            [&](float x, float weight) { return Steps::normed(norm, x, rstd, weight); });
  }

  // A lane meets only the rotations of the slot with its number.
  QC_DEVICE void take_own_outlier(uint32_t rotation, float* values) const {
    static_assert(outlier_slots == 32);
    // A bit for each value, since an index would put them in local memory.
    const uint32_t chosen = rotation == outlier_ / rotated_cols ? 1U << outlier_ % rotated_cols : 0;
    float value = 0;
    QC_UNROLL
    for (int i = 0; i < rotated_cols; ++i) value = (chosen >> i & 1) != 0 ? values[i] : value;
    const uint16_t taken = take_outlier(value);
    if (chosen != 0) job_.outlier_values[blockIdx.x].of_slot[lane_index()] = taken;
    QC_UNROLL
    for (int i = 0; i < rotated_cols; ++i) values[i] = (chosen >> i & 1) != 0 ? value : values[i];
  }

  QC_DEVICE void measure(uint32_t rotation, const float* values) const {
    // The first value is the sum of all, so NaN cannot hide from it.
    float largest = fabsf(values[1]);
    QC_UNROLL
    for (int i = 2; i < rotated_cols; ++i) largest = fmaxf(largest, fabsf(values[i]));
    uint32_t bits =
        rotation < rotations_ ? larger(float_bits(largest), float_bits(values[0]) & 0x7FFFFFFFU) : 0;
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
  uint32_t outlier_ = ~0U;  // the column that the lane's slot takes
  float values_[rotations_per_thread][rotated_cols];
};

template <qc_dtype Dtype, bool HasPrologue>
__global__ void __launch_bounds__(most_quantizing_threads, 2)
    quantize_tokens(const __grid_constant__ Quantizing job) {
  __shared__ KTileNotes notes;
  let_next_kernel_start();
  // The product waits only for this kernel, so one block does wait for the work on the weights.
  if (!job.follows_weights || blockIdx.x + 1 == gridDim.x) wait_for_previous_kernel();
  if (job.block_expert != nullptr && job.block_expert[job.by_block_tokens.quotient(blockIdx.x)] < 0) return;
  TokenQuantizer<Dtype, HasPrologue>(job, notes).run();
}

}  // namespace qc::kernels
