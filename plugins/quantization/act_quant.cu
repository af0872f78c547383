// act_quant, bound by memory. A team of threads takes a span, and its threads take turns at chunks of 8
// values.
//
//   x -16-byte loads-> registers -> range -> (team) -> scale -> codes -8-byte stores->
//
// A thread keeps its last four chunks, so spans of up to 16384 values are read once. Unaligned views, and a
// thread that meets an extreme value or scale, go value by value through QuantRule, which gives the same
// bits.
#include <quixicore/sdk/cuda/threads.cuh>

#include "act_quant_job.hpp"

namespace qc::quantization {
namespace {

constexpr int chunk_length = Teams::chunk_length;
constexpr int held_chunks = Teams::held_chunks;

// With values below this, and scales between it and its inverse, no step of ChunkEncoder overflows.
constexpr float moderate = 0x1p60F;

QC_DEVICE void report_fault(const ActQuantJob& job) {
  if (job.status != nullptr) atomicOr(job.status, QC_FAULT_VALUE);
}

// Unlike ValueRange::include, this lets NaN and infinity in, so that one test finds them afterwards.
QC_DEVICE void stretch(ValueRange& range, float value) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(range.low) : "f"(value));
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(range.high) : "f"(value));
}

// Every thread of the block calls it.
QC_DEVICE ValueRange range_of_team(ValueRange range, int threads) {
  __shared__ ValueRange of_warp[Teams::most_threads / 32];
  const auto across_lanes = [&](int lanes) {
    QC_ROLLED
    for (int distance = lanes / 2; distance > 0; distance /= 2)
      range.include({__shfl_xor_sync(~0U, range.low, distance), __shfl_xor_sync(~0U, range.high, distance)});
  };
  across_lanes(smaller(threads, 32));
  if (threads <= 32) return range;
  __syncthreads();
  if (lane_index() == 0) of_warp[threadIdx.x / 32] = range;
  __syncthreads();
  range = of_warp[lane_index() & (threads / 32 - 1)];
  across_lanes(threads / 32);
  return range;
}

template <qc_dtype Dtype>
struct Chunk {
  uint4 parts[float_bytes(Dtype) / 2];

  QC_DEVICE float operator[](int i) const {
    const uint32_t word = reinterpret_cast<const uint32_t*>(parts)[i * float_bytes(Dtype) / 4];
    if constexpr (Dtype == QC_F32) return float_from_bits(word);
    if constexpr (Dtype == QC_BF16) return float_from_bits(i % 2 == 0 ? word << 16 : word & 0xFFFF0000U);
    return f16_to_float(static_cast<uint16_t>(word >> (i % 2 * 16)));
  }
};

// QuantRule::encode for moderate values, in half the instructions.
class ChunkEncoder {
 public:
  QC_DEVICE static bool serves(Scaling by) {
    return by.scale > 1 / moderate && by.scale < moderate && fabsf(static_cast<float>(by.zero)) < 0x1p20F;
  }

  QC_DEVICE ChunkEncoder(const QuantRule& rule, Scaling by)
      : rule_(rule), scale_(by.scale), inverse_(1 / by.scale), zero_(static_cast<float>(by.zero)) {}

  template <class Values>
  QC_DEVICE uint2 operator()(const Values& values) const {
    float quotients[chunk_length];
    QC_UNROLL
    for (int i = 0; i < chunk_length; ++i) quotients[i] = divide(values[i]);
    if (rule_.codes == QC_I8) return {integers(quotients), integers(quotients + 4)};
    if (rule_.codes == QC_E4M3) return {floats<QC_E4M3>(quotients), floats<QC_E4M3>(quotients + 4)};
    return {floats<QC_E5M2>(quotients), floats<QC_E5M2>(quotients + 4)};
  }

 private:
  // Correcting the estimate by its exact remainder rounds as a division does. These signs keep -0.
  QC_DEVICE float divide(float value) const {
    const float estimate = value * inverse_;
    return fmaf(-fmaf(estimate, scale_, -value), inverse_, estimate);
  }

  QC_DEVICE uint32_t integers(const float* quotients) const {
    // Adding this rounds to an integer, and leaves it in the low bits. The zero comes after, or it would move
    // ties.
    constexpr float integers_only = 0x1.8p23F;
    uint32_t codes[4];
    QC_UNROLL
    for (int i = 0; i < 4; ++i) {
      const float within = fminf(fmaxf(quotients[i], rule_.lowest_integer() - zero_), 127 - zero_);
      codes[i] = float_bits(within + integers_only + zero_);
    }
    return __byte_perm(__byte_perm(codes[0], codes[1], 0x40), __byte_perm(codes[2], codes[3], 0x40), 0x5410);
  }

  template <qc_dtype Codes>
  QC_DEVICE static uint32_t floats(const float* quotients) {
    return float_pair<Codes>(quotients[0], quotients[1]) | float_pair<Codes>(quotients[2], quotients[3])
                                                               << 16;
  }

  template <qc_dtype Codes>
  QC_DEVICE static uint32_t float_pair(float low, float high) {
#if __CUDA_ARCH__ >= 890
    uint16_t pair;
    if constexpr (Codes == QC_E4M3) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    } else {
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    }
    return pair;
#else
    return float_to_fp8(low, Codes) | float_to_fp8(high, Codes) << 8;
#endif
  }

  const QuantRule& rule_;
  float scale_, inverse_, zero_;
};

// One thread's chunks of one span. Past the last span it has none.
template <qc_dtype Dtype>
class SpanShare {
 public:
  QC_DEVICE SpanShare(const ActQuantJob& job, const Teams& teams, int64_t span)
      : job_(job),
        x_(static_cast<const char*>(job.x) + job.offset(span, job.x_stride) * float_bytes(Dtype)),
        codes_(job.codes + job.offset(span, job.codes_stride)),
        length_(span < job.spans ? job.span_length : 0),
        first_((threadIdx.x & (teams.threads - 1)) * chunk_length),
        step_(teams.threads * chunk_length),
        by_chunks_(teams.vectors) {}

  QC_DEVICE ValueRange measure() {
    ValueRange range = ValueRange::empty();
    if (by_chunks_) {
      QC_ROLLED
      for (int start = first_; start < length_; start += held_chunks * step_) {
        hold(start);
        for_each_held([&](const Chunk<Dtype>& chunk, int /*column*/) {
          QC_UNROLL
          for (int i = 0; i < chunk_length; ++i) stretch(range, chunk[i]);
        });
      }
      by_chunks_ = range.low > -moderate && range.high < moderate;
      if (by_chunks_) return range;
    }
    range = ValueRange::empty();
    for_each_value([&](float value, int /*column*/) {
      range.include(value);
      if (!job_.rule.accepts(value)) report_fault(job_);
    });
    return range;
  }

  // After measure(). It goes backwards, to start with the chunks that are still held.
  QC_DEVICE void encode(Scaling scaling) {
    if (!by_chunks_ || !ChunkEncoder::serves(scaling)) {
      return for_each_value(
          [&](float value, int column) { codes_[column] = job_.rule.encode(value, scaling); });
    }
    const ChunkEncoder encoder(job_.rule, scaling);
    QC_ROLLED
    while (true) {
      for_each_held([&](const Chunk<Dtype>& chunk, int column) {
        *reinterpret_cast<uint2*>(codes_ + column) = encoder(chunk);
      });
      if (held_start_ == first_) return;
      hold(held_start_ - held_chunks * step_);
    }
  }

 private:
  QC_DEVICE void hold(int start) {
    held_start_ = start;
    for_each_held([&](Chunk<Dtype>& chunk, int column) {
      chunk = *reinterpret_cast<const Chunk<Dtype>*>(x_ + int64_t{column} * float_bytes(Dtype));
    });
  }

  template <class Visit>
  QC_DEVICE void for_each_held(Visit visit) {
    QC_UNROLL
    for (int i = 0; i < held_chunks; ++i) {
      if (held_start_ + i * step_ < length_) visit(held_[i], held_start_ + i * step_);
    }
  }

  template <class Visit>
  QC_DEVICE void for_each_value(Visit visit) const {
    QC_ROLLED
    for (int start = first_; start < length_; start += step_) {
      QC_ROLLED
      for (int column = start; column < smaller(start + chunk_length, length_); ++column)
        visit(load_float(x_, Dtype, column), column);
    }
  }

  const ActQuantJob& job_;
  const char* x_;
  uint8_t* codes_;
  int length_, first_, step_;
  bool by_chunks_;
  int held_start_ = first_;
  Chunk<Dtype> held_[held_chunks] = {};
};

template <qc_dtype Dtype>
__global__ void __launch_bounds__(Teams::most_threads, Dtype == QC_F32 ? 1 : 2)
    quantize_spans(const __grid_constant__ ActQuantJob job, const __grid_constant__ Teams teams) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int team_bits = __ffs(teams.threads) - 1;
  const int64_t block_spans = blockDim.x >> team_bits;
  const bool leads = (threadIdx.x & (teams.threads - 1)) == 0;
  ValueRange all_spans = ValueRange::empty();
  QC_ROLLED
  for (int64_t first = blockIdx.x * block_spans; first < job.spans; first += gridDim.x * block_spans) {
    const int64_t span = first + (threadIdx.x >> team_bits);
    SpanShare<Dtype> share(job, teams, span);
    const ValueRange range = share.measure();
    if (teams.ranges != nullptr) {
      all_spans.include(range);
      continue;
    }
    Scaling scaling;
    if (job.is_static) {
      scaling = job.load_scaling(smaller(span, job.spans - 1));
      if (leads && !is_valid_scale(scaling.scale)) report_fault(job);
    } else {
      scaling = job.rule.scaling(range_of_team(range, teams.threads));
      if (leads && span < job.spans) job.store_scaling(span, scaling);
    }
    share.encode(scaling);
  }
  if (teams.ranges == nullptr) return;
  all_spans = range_of_team(all_spans, blockDim.x);
  if (threadIdx.x == 0) teams.ranges[blockIdx.x] = all_spans;
}

__global__ void __launch_bounds__(Teams::most_threads)
    scale_tensor(const __grid_constant__ ActQuantJob job, const ValueRange* ranges, int count) {
  let_next_kernel_start();
  wait_for_previous_kernel();
  ValueRange range = ValueRange::empty();
  QC_ROLLED
  for (int i = threadIdx.x; i < count; i += blockDim.x) range.include(ranges[i]);
  range = range_of_team(range, blockDim.x);
  if (threadIdx.x == 0) job.store_scaling(0, job.rule.scaling(range));
}

}  // namespace

const void* quantize_spans_kernel(qc_dtype dtype) {
  if (dtype == QC_F32) return reinterpret_cast<const void*>(quantize_spans<QC_F32>);
  return reinterpret_cast<const void*>(dtype == QC_F16 ? quantize_spans<QC_F16> : quantize_spans<QC_BF16>);
}

const void* scale_tensor_kernel() { return reinterpret_cast<const void*>(scale_tensor); }

}  // namespace qc::quantization
