#include "call.hpp"

namespace qc::ggml {
namespace {

bool overlap(const ggml_tensor& a, const ggml_tensor& b) {
  const auto *first = static_cast<const char*>(a.data), *second = static_cast<const char*>(b.data);
  return first < second + ggml_nbytes(&b) && second < first + ggml_nbytes(&a);
}

}  // namespace

std::optional<Tensor> as_matrix(const ggml_tensor& tensor) {
  constexpr size_t width = 4;
  if (tensor.type != GGML_TYPE_F32 && tensor.type != GGML_TYPE_I32) return {};
  if (tensor.ne[0] > 1 && tensor.nb[0] != width) return {};
  size_t stride = tensor.ne[0] * width;
  int64_t rows = 1;
  for (int axis = 1; axis < GGML_MAX_DIMS; rows *= tensor.ne[axis++]) {
    if (tensor.ne[axis] <= 1) continue;
    if (rows == 1) stride = tensor.nb[axis];
    if (tensor.nb[axis] != rows * stride || stride % width != 0) return {};
  }
  Tensor matrix(tensor.data, tensor.type == GGML_TYPE_F32 ? QC_F32 : QC_I32, {rows, tensor.ne[0]});
  matrix.strides[0] = static_cast<int64_t>(stride / width);
  matrix.strides[1] = 1;
  return matrix;
}

Tensor view_of(const ggml_tensor& tensor, const std::vector<int>& axes) {
  const qc_dtype dtype = tensor.type == GGML_TYPE_F16    ? QC_F16
                         : tensor.type == GGML_TYPE_BF16 ? QC_BF16
                         : tensor.type == GGML_TYPE_I64  ? QC_I64
                         : tensor.type == GGML_TYPE_I32  ? QC_I32
                                                         : QC_F32;
  Tensor view(tensor.data, dtype, {});
  for (const int axis : axes) {
    view.shape[view.rank] = tensor.ne[axis];
    view.strides[view.rank++] =
        tensor.ne[axis] > 1 ? static_cast<int64_t>(tensor.nb[axis] / ggml_type_size(tensor.type)) : 0;
  }
  view.strides[view.rank - 1] = 1;
  return view;
}

Call::ScratchOperand Scratch::take(const char* name, qc_dtype dtype, std::initializer_list<int64_t> shape) {
  const Call::ScratchOperand operand{name, {nullptr, dtype, shape}, bytes_};
  bytes_ += GGML_PAD(operand.bytes(), 256);
  return operand;
}

void Call::read(const char* name, ggml_tensor* source) {
  if (source != nullptr) operands.push_back({name, source, as_matrix(*source).value(), false});
}

void Call::read_flat(const char* name, ggml_tensor* source) {
  read(name, source);
  if (source != nullptr)
    operands.back().view = Tensor(source->data, operands.back().view.dtype, {ggml_nelements(source)});
}

void Call::write(const char* name, ggml_tensor* target) {
  read(name, target);
  operands.back().is_output = true;
}

Call::Operand* Call::find(std::string_view name) {
  const auto found = std::ranges::find(operands, name, &Operand::name);
  return found != operands.end() ? &*found : nullptr;
}

bool Call::overwrites_its_inputs() const {
  for (const Operand& output : operands) {
    for (const Operand& other : operands) {
      if (!output.is_output || &other == &output || !overlap(*output.source, *other.source)) continue;
      const bool adds_in_place =
          std::string_view(other.name) == "residual" && other.view.data == output.view.data &&
          other.view.dtype == output.view.dtype && other.view.strides[0] == output.view.strides[0];
      if (!adds_in_place) return true;
    }
  }
  return false;
}

}  // namespace qc::ggml
