// What the dense matmul kernels ask of their caller.
//
// The kernels compute y = x * transpose(w) for a Product that has:
//   operands               Their type, as a constant.
//   tokens, rows, cols     M, N and K.
//   x, w                   Each with data, stride in bytes, row(index) and aligned().
//   Factors                What the epilogue needs of one tile. load_factors fills it; store_acc ends a tile.
// One of 16-bit operands also has dtype, x.transposed and w.transposed (a row is a step of K), and `terms`:
// with 2, the product of x.next and w.next is added, or taken away when it `subtracts`.
#pragma once

#include <quixicore/sdk/cuda/tensor_map.hpp>
#include <quixicore/sdk/numbers.hpp>

#include <type_traits>

namespace qc::kernels::dense {
using namespace sdk;

enum class Operands { int8, e4m3, halves };

template <class Product>
inline constexpr bool has_halves = Product::operands == Operands::halves;
template <class Product>
inline constexpr int operand_bytes = has_halves<Product> ? 2 : 1;
template <class Product>
using AccumulatorOf = std::conditional_t<Product::operands == Operands::int8, int32_t, float>;

template <class Product>
inline constexpr int most_terms = has_halves<Product> ? 2 : 1;

template <class Product>
struct OperandMaps {
  TensorMap x[most_terms<Product>];
  TensorMap w[most_terms<Product>];
};

template <class Product>
QC_HD int terms_of(const Product& product) {
  if constexpr (has_halves<Product>) return product.terms;
  return 1;
}

template <class Matrix>
QC_HD bool is_transposed(const Matrix& matrix) {
  if constexpr (requires { matrix.transposed; }) return matrix.transposed;
  return false;
}

template <class Matrix>
QC_HD Matrix of_term(Matrix matrix, int term) {
  if constexpr (requires { matrix.next; }) matrix.data = term == 0 ? matrix.data : matrix.next;
  return matrix;
}

}  // namespace qc::kernels::dense
