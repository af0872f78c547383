#include "kernels.hpp"

namespace qc::quantization {
namespace {

// Unsigned, so that it wraps as the tensor cores' accumulators do.
int32_t dot(const int8_t* a, const int8_t* b, int count) {
  uint32_t sum = 0;
  for (int i = 0; i < count; ++i) sum += static_cast<uint32_t>(a[i] * b[i]);
  return static_cast<int32_t>(sum);
}

class CpuInt8Gemm : public Int8GemmKernel {
 public:
  explicit CpuInt8Gemm(const Planning& planning) : Int8GemmKernel(planning) {}

 private:
  void multiply(const Call& call, const IntProduct& given) const override {
    constexpr int64_t tile_tokens = 16;  // These stay in the cache while the rows pass.
    const Int8Product product = with_weights(call, given);
    parallel_for(ceil_div<int64_t>(product.tokens, tile_tokens) * product.rows, [&](int64_t task) {
      const int64_t row = task % product.rows;
      const int64_t first = task / product.rows * tile_tokens;
      const RowFactors factors = product.row_factors(row);
      for (int64_t token = first; token < smaller<int64_t>(first + tile_tokens, product.tokens); ++token) {
        const Scaling scaling = product.token_scaling(token);
        const int32_t sum = dot(product.x.row(token), product.w.row(row), product.cols);
        product.store(
            token, row,
            scaled_sum(centred_sum(sum, scaling.zero, product.row_sum(row)), scaling.scale, factors));
      }
    });
    check_scales(call, "w_scale", product.w_scale, product.w_scale_dtype, product.rows);
  }
};

}  // namespace

void add_cpu_int8_gemm(Plugin& plugin) { plugin.add<CpuInt8Gemm>("qgemm_int", QC_CPU, "int8"); }

}  // namespace qc::quantization
