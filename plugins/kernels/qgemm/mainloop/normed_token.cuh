// The norm of a single token, by the consumer warps of the streaming main loop. Every block works it out, and
// keeps the result in shared memory for all its passes.
#pragma once

#include <kernels/common/chunks.cuh>
#include <kernels/qgemm/params.hpp>
#include <quixicore/sdk/cuda/shared.cuh>

namespace qc::kernels {

// T is the tensor cores' operand, and Dtype that of the norm's tensors.
template <class T, qc_dtype Dtype>
class NormedToken {
  static constexpr int held = StreamConfig::normed_per_warp / (32 * chunk_length);

 public:
  QC_DEVICE explicit NormedToken(const StreamParams& params)
      : params_(params), threads_(32 * params.config.consumer_warps()) {}

  QC_DEVICE void write_to(uint8_t* shared) const {
    const Prologue& norm = params_.prologue;
    const Problem& problem = params_.problem;
    Chunk<Dtype> weights[held], sums[held], residuals[held];
    if (!problem.constant_weights) wait_for_previous_kernel();
    load(norm.weight, weights);
    wait_for_previous_kernel();
    load(problem.x.data, sums);
    load(norm.residual.data, residuals);

    float squares = 0, scaled[held][chunk_length];
    QC_UNROLL
    for (int i = 0; i < held; ++i) {
      add(residuals[i], sums[i]);
      QC_UNROLL
      for (int j = 0; j < chunk_length; ++j) {
        squares = fmaf(sums[i][j], sums[i][j], squares);
        scaled[i][j] = sums[i][j] * (weights[i][j] + norm.weight_offset);
      }
    }
    const float rstd =
        rsqrtf(__fdividef(total(squares, shared), static_cast<float>(problem.cols)) + norm.eps);

    auto* normed = reinterpret_cast<uint4*>(shared + params_.config.normed_offset);
    QC_UNROLL
    for (int i = 0; i < held; ++i) {
      const auto pair = [&](int j) { return T::pack(scaled[i][2 * j] * rstd, scaled[i][2 * j + 1] * rstd); };
      // Columns past K become zeros, since padded weights times stale bytes could be NaN.
      if (chunk(i) * chunk_length < params_.config.normed_cols)
        normed[chunk(i)] = exists(i) ? uint4{pair(0), pair(1), pair(2), pair(3)} : uint4{};
      if (norm.sum.data != nullptr && exists(i) && (blockIdx.x | blockIdx.y) == 0)
        static_cast<Chunk<Dtype>*>(norm.sum.data)[chunk(i)] = sums[i];
    }
    sync_threads<table_filled_barrier>(threads_);
  }

 private:
  [[nodiscard]] QC_DEVICE int chunk(int i) const { return i * threads_ + static_cast<int>(threadIdx.x); }
  [[nodiscard]] QC_DEVICE bool exists(int i) const { return chunk(i) * chunk_length < params_.problem.cols; }

  // Zeros for what does not exist.
  QC_DEVICE void load(const void* from, Chunk<Dtype> (&to)[held]) const {
    QC_UNROLL
    for (int i = 0; i < held; ++i)
      to[i] =
          from != nullptr && exists(i) ? static_cast<const Chunk<Dtype>*>(from)[chunk(i)] : Chunk<Dtype>{};
  }

  QC_DEVICE void add(const Chunk<Dtype>& term, Chunk<Dtype>& to) const {
    auto* words = reinterpret_cast<uint32_t*>(to.parts);
    QC_UNROLL
    for (int j = 0; j < sizeof to / 4 && params_.prologue.residual.data != nullptr; ++j) {
      words[j] = Dtype == QC_F32 ? float_bits(to[j] + term[j])
                                 : T::fma(reinterpret_cast<const uint32_t*>(term.parts)[j],
                                          pair_power_of_two<T>(0), words[j]);
    }
  }

  QC_DEVICE float total(float own, uint8_t* shared) const {
    auto* of_warps = reinterpret_cast<float*>(shared + StreamConfig::lane_sums_offset);
    own = warp_reduce(own, Add{});
    if (lane_index() == 0) of_warps[threadIdx.x / 32] = own;
    sync_threads<table_filled_barrier>(threads_);
    return warp_reduce(32 * lane_index() < threads_ ? of_warps[lane_index()] : 0.0F, Add{});
  }

  const StreamParams& params_;
  const int threads_;
};

}  // namespace qc::kernels
