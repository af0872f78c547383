// The fp64 matrix product, and the error measure by which products are judged.
#pragma once

#include <quixicore/quixicore.h>

#include <cstdint>
#include <span>
#include <vector>

namespace qc::host {

// y[M,N] = x[M,K] * transpose(w[N,K]).
std::vector<double> reference_product(std::span<const float> x, std::span<const float> w, int64_t k);

struct RowError {
  double relative = 0;  // the largest relative L2 error of a row; infinite if a value is not finite
  int64_t row = 0;      // which row that is
  double max_absolute = 0;
};

// A row with fewer columns than this can cancel to nearly zero, where a relative error means nothing.
inline constexpr int64_t short_row_columns = 32;

// Short rows are pooled with their neighbours, and judged against their own size or a typical one, whichever
// is larger. `typical` is the root mean square of such outputs; 0 takes it from `expected`.
RowError row_error(std::span<const float> actual, std::span<const double> expected, int64_t cols,
                   double typical = 0);

double gelu_tanh(double x);

double root_mean_square(std::span<const double> values);

// The most that RowError::relative may be for outputs of this dtype.
double row_tolerance(qc_dtype dtype);

// The same for a product with packed weights. The one exception is f32 with prepared weights on a GPU,
// which goes through the 16-bit tensor cores and is held to f16's tolerance.
double product_tolerance(qc_dtype dtype, const qc_weights& weights);

// With activations=int8, on normal values. Rounding both operands costs about 1e-2.
inline constexpr double int8_product_tolerance = 2e-2;

}  // namespace qc::host
