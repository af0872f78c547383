// Reads each operation's arguments as products.
#pragma once

#include <kernels/common/activation_names.hpp>
#include <kernels/common/variants.hpp>

#include <array>

#include "product.hpp"

namespace qc::matmul {

template <size_t Count = 1>
using Products = std::array<Product, Count>;

// The axes of `matrix` are its lines and then K. A stride is 0 where the axis has one element.
inline Operand as_operand(const View& matrix, int64_t lines, int64_t cols) {
  const auto* data = reinterpret_cast<const int8_t*>(matrix.data);
  const int bytes = dtype_bytes(matrix.dtype);
  // A stride that is never used is made one that the copy engine takes.
  const auto stride = [&](int axis, int64_t count, int64_t length) {
    return count > 1 ? matrix.strides[axis] : round_up<int64_t>(length * bytes, 16);
  };
  if (data == nullptr || lines == 0 || cols <= 1 || matrix.strides[1] == bytes)
    return {data, data, stride(0, lines, cols), false};
  if (lines == 1 || matrix.strides[0] == bytes) return {data, data, stride(1, cols, lines), true};
  return {data, data, matrix.strides[0], false, matrix.strides[1] - bytes};
}

inline View transposed(View matrix) {
  std::swap(matrix.strides[0], matrix.strides[1]);
  return matrix;
}

inline Product read_extents(Arguments& in, qc_dtype operand_dtype, qc_dtype dtype) {
  return {.tokens = in.extent("M"),
          .rows = in.extent("N"),
          .cols = in.extent("K"),
          .operand_dtype = operand_dtype,
          .dtype = dtype,
          .faults = in.faults()};
}

inline Product read_matrices(Arguments& in, qc_dtype operand_dtype, qc_dtype dtype, const char* x_name,
                             const char* w_name, bool k_comes_first = false) {
  Product product = read_extents(in, operand_dtype, dtype);
  product.x = as_operand(in.view(x_name), product.tokens, product.cols);
  const View w = in.view(w_name);
  product.w = as_operand(k_comes_first ? transposed(w) : w, product.rows, product.cols);
  const View y = in.view("y");
  product.y = y.data;
  product.y_stride = y.strides[0] / dtype_bytes(dtype);
  return product;
}

inline Products<> read_dense(Arguments& in) {
  const qc_dtype dtype = in.dtype("dtype");
  return {read_matrices(in, dtype, dtype, "a", "b", true)};
}

inline Products<> read_int8(Arguments& in) { return {read_matrices(in, QC_I8, QC_I32, "a", "b")}; }

inline Products<> read_fp8(Arguments& in) {
  Product product = read_matrices(in, QC_E4M3, in.dtype("dtype"), "a", "b");
  product.x_scale = in.view("scale_a");
  product.w_scale = in.view("scale_b");
  return {product};
}

inline Product read_linear(Arguments& in) {
  const qc_dtype dtype = in.dtype("dtype");
  Product product = read_matrices(in, dtype, dtype, "x", "w");
  product.bias = in.view("bias");
  return product;
}

inline Products<> read_activated(Arguments& in) {
  Product product = read_linear(in);
  product.activation = activation_named(in.word("activation"));
  return {product};
}

inline Products<> read_gated(Arguments& in) {
  Product product = read_linear(in);
  product.gate = in.view("gate");
  product.residual = in.view("residual");
  return {product};
}

// a0 * b0 - a1 * b1, and a0 * b1 + a1 * b0.
inline Products<2> read_complex(Arguments& in) {
  const qc_dtype dtype = in.dtype("dtype");
  Product real = read_extents(in, dtype, dtype);
  const auto planes = [](const View& stack, bool is_transposed) {
    const auto* data = reinterpret_cast<const int8_t*>(stack.data);
    return Operand{data, data + stack.strides[0], stack.strides[1], is_transposed};
  };
  real.x = planes(in.view("a"), false);
  real.w = planes(in.view("b"), true);
  real.terms = 2;
  const View y = in.view("y");
  real.y = y.data;
  real.y_stride = y.strides[1] / dtype_bytes(dtype);
  Product imaginary = real;
  real.subtracts = true;
  imaginary.y = y.row(1).data;
  std::swap(imaginary.w.data, imaginary.w.next);
  return {real, imaginary};
}

// Multiplies on one device.
class Multiplier {
 public:
  Multiplier() = default;
  Multiplier(const Multiplier&) = delete;
  Multiplier& operator=(const Multiplier&) = delete;
  virtual ~Multiplier() = default;

  // The product is not empty.
  virtual void multiply(const Call& call, const Product& product) const = 0;
};

// Each sets the kernel's variant and reason.
using MakeMultiplier = std::unique_ptr<Multiplier>(const Planning& planning, const Product& planned,
                                                   Kernel& kernel);
MakeMultiplier gpu_multiplier_of_bytes, gpu_multiplier_of_halves, gpu_multiplier_of_singles;

// For floats with any strides.
std::unique_ptr<Multiplier> plain_gpu_multiplier(const Planning& planning);

}  // namespace qc::matmul
