#include "python/native/arrays.hpp"

#include <numeric>
#include <unordered_map>

namespace qc::python {
namespace {

struct DlpackType {
  uint8_t code;
  uint8_t bits;
  qc_dtype dtype;
};
constexpr DlpackType kDlpackTypes[] = {
    {dlpack::kFloat, 16, QC_F16},    {dlpack::kBfloat, 16, QC_BF16},  {dlpack::kUnsigned, 8, QC_U8},
    {dlpack::kFloat, 32, QC_F32},    {dlpack::kInt, 32, QC_I32},      {dlpack::kInt, 64, QC_I64},
    {dlpack::kInt, 8, QC_I8},        {dlpack::kInt, 16, QC_I16},      {dlpack::kUnsigned, 16, QC_U16},
    {dlpack::kUnsigned, 32, QC_U32}, {dlpack::kUnsigned, 64, QC_U64}, {dlpack::kFloat, 64, QC_F64},
    {dlpack::kBool, 8, QC_BOOL},     {dlpack::kE4m3, 8, QC_E4M3},     {dlpack::kE5m2, 8, QC_E5M2}};

[[noreturn]] void refuse_array(qc_status status, const char* name, const std::string& cause) {
  throw Error(status, name + (" " + cause));
}

qc_dtype dtype_from(const dlpack::Tensor& from, const char* name) {
  for (const DlpackType& type : kDlpackTypes) {
    if (type.code == from.type_code && type.bits == from.bits && from.lanes == 1) return type.dtype;
  }
  refuse_array(QC_UNSUPPORTED_DTYPE, name, "has a dtype that no operation takes");
}

Device device_from(const dlpack::Tensor& from, const char* name) {
  if (from.device_type == dlpack::kCpu || from.device_type == dlpack::kCudaHost) return cpu;
  if (from.device_type == dlpack::kCuda || from.device_type == dlpack::kCudaManaged)
    return cuda(from.device_id);
  refuse_array(QC_INVALID_ARGUMENT, name, "is neither on the CPU nor on a CUDA device");
}

}  // namespace

ArrayType::ArrayType(nb::handle type, nb::object framework)
    : framework_(std::move(framework)),
      export_(framework_.attr("export")),
      is_watched_(framework_.attr("is_watched")),
      mark_written_(framework_.attr("mark_written")) {
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  const nb::object offer = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(offer.ptr(), kCapsuleName) == 0) return;
  exchange_ = static_cast<const dlpack::Exchange*>(PyCapsule_GetPointer(offer.ptr(), kCapsuleName));
  while (exchange_ != nullptr && exchange_->major != dlpack::kMajorVersion) exchange_ = exchange_->older;
}

const ArrayType* ArrayType::of(nb::handle object) {
  // Never destroyed, since Python is gone by then. It keeps its types alive, so that no address is reused.
  static auto& known = *new std::unordered_map<PyObject*, const ArrayType*>();
  const nb::handle type = object.type();
  if (const auto found = known.find(type.ptr()); found != known.end()) return found->second;
  nb::object framework = nb::module_::import_("quixicore._frameworks").attr("find_framework")(object);
  return known[type.inc_ref().ptr()] =
             framework.is_none() ? nullptr : new ArrayType(type, std::move(framework));
}

nb::object ArrayType::allocator(const qc_tensor& like) const {
  const nb::object gpu = like.device.type == QC_CUDA ? nb::cast(like.device.ordinal) : nb::none();
  return framework_.attr("allocator")(shape_of(like), qc_dtype_name(like.dtype), gpu);
}

void* ArrayType::current_stream(int32_t gpu) const {
  if (exchange_ == nullptr)
    return reinterpret_cast<void*>(nb::cast<uintptr_t>(framework_.attr("stream")(gpu)));
  void* stream = nullptr;
  if (exchange_->current_stream(dlpack::kCuda, gpu, &stream) != 0) throw nb::python_error();
  return stream;
}

bool ArrayType::is_capturing(int32_t gpu) const {
  return nb::cast<bool>(framework_.attr("is_capturing")(gpu));
}

void ArrayType::refuse_if_traced(const std::string& operation, const nb::dict& named) const {
  if (!is_watched_.is_none() && is_watched_().ptr() == Py_True)
    framework_.attr("refuse_if_traced")(operation.c_str(), named);
}

void ArrayType::mark_written(nb::handle array) const {
  if (!mark_written_.is_none()) mark_written_(nb::make_tuple(array));
}

ArrayView::ArrayView(nb::handle array, const char* name, bool written) : type_(ArrayType::of(array)) {
  if (type_ == nullptr) {
    throw nb::type_error(
        (std::string(name) + " must be a NumPy, PyTorch or CuPy array, not " + nb::inst_name(array).c_str())
            .c_str());
  }
  dlpack::Tensor from{};
  if (type_->exchange_ == nullptr || type_->exchange_->view == nullptr) {
    from = open_capsule(array, name, written);
  } else if (type_->exchange_->view(array.ptr(), &from) != 0) {
    const std::string cause = nb::str(nb::python_error().value()).c_str();
    refuse_array(QC_INVALID_ARGUMENT, name, "has no memory to use: " + cause.substr(0, cause.find('\n')));
  }
  if (from.rank > QC_MAX_RANK)
    refuse_array(QC_INVALID_SHAPE, name, "has " + std::to_string(from.rank) + " axes, but at most 8 work");
  tensor_.dtype = dtype_from(from, name);
  tensor_.device = device_from(from, name);
  tensor_.data = static_cast<char*>(from.data) + from.byte_offset;
  tensor_.rank = from.rank;
  std::copy_n(from.shape, from.rank, tensor_.shape);
  if (from.strides == nullptr) return;
  std::copy_n(from.strides, from.rank, tensor_.strides);
  // To the core, strides that are all zero mean dense.
  if (std::count(from.strides, from.strides + from.rank, 0) == from.rank && tensor_.elements() > 1)
    refuse_array(QC_UNSUPPORTED_LAYOUT, name, "is one value, broadcast; make it contiguous");
}

// The capsule is never marked as used, so its own destructor lets go of the array.
const dlpack::Tensor& ArrayView::open_capsule(nb::handle array, const char* name, bool written) {
  capsule_ = type_->export_(array);
  if (PyCapsule_IsValid(capsule_.ptr(), "dltensor") != 0)
    return *static_cast<const dlpack::Tensor*>(PyCapsule_GetPointer(capsule_.ptr(), "dltensor"));
  const auto* managed =
      static_cast<const dlpack::VersionedTensor*>(PyCapsule_GetPointer(capsule_.ptr(), "dltensor_versioned"));
  if (managed == nullptr) throw nb::python_error();
  if (managed->major != dlpack::kMajorVersion)
    refuse_array(QC_INVALID_ARGUMENT, name, "uses DLPack version " + std::to_string(managed->major));
  if (written && (managed->flags & dlpack::kReadOnly) != 0)
    refuse_array(QC_INVALID_ARGUMENT, name, "is written, but is read-only");
  return managed->tensor;
}

bool ArrayView::is_dense() const {
  if (tensor_.elements() == 0 || std::ranges::count(tensor_.strides, 0) == QC_MAX_RANK) return true;
  int64_t stride = 1;
  for (int axis = tensor_.rank - 1; axis >= 0; stride *= tensor_.shape[axis--]) {
    if (tensor_.shape[axis] != 1 && tensor_.strides[axis] != stride) return false;
  }
  return true;
}

void ArrayView::flatten_rows(const char* name) {
  if (tensor_.rank <= 2) return;
  if (!is_dense()) refuse_array(QC_UNSUPPORTED_LAYOUT, name, "must be contiguous");
  const int64_t last = tensor_.shape[tensor_.rank - 1];
  const int64_t rows =
      std::accumulate(tensor_.shape, tensor_.shape + tensor_.rank - 1, int64_t{1}, std::multiplies<>());
  tensor_ = Tensor(tensor_.data, tensor_.dtype, {rows, last}, tensor_.device);
}

nb::tuple shape_of(const qc_tensor& tensor) {
  nb::list extents;
  for (const int64_t extent : std::span(tensor.shape, tensor.rank)) extents.append(extent);
  return nb::tuple(extents);
}

}  // namespace qc::python
