// Reads a call's arguments into plain values that either device can use.
//
// A job's constructor names each argument once. It runs when planning, which records the slots in the order
// they were asked for, and again for every run, which replays them. So it must always ask in the same order.
#pragma once

#include <quixicore/sdk/numbers.hpp>
#include <quixicore/sdk/plugin.hpp>

#include <limits>

namespace qc::kernels {
using namespace sdk;

QC_HD float rounded_to(qc_dtype dtype, float value) {
  if (dtype == QC_F32) return value;
  return dtype == QC_F16 ? f16_to_float(float_to_f16(value)) : bf16_to_float(float_to_bf16(value));
}

// A tensor's last axis. Its data is null when the tensor was left out.
struct Vector {
  char* data;
  qc_dtype dtype;

  [[nodiscard]] QC_HD bool present() const { return data != nullptr; }
  [[nodiscard]] QC_HD float get(int64_t index) const { return load_float(data, dtype, index); }
  QC_HD void put(int64_t index, float value) const { store_float(data, dtype, index, value); }
};

// A tensor of up to four axes.
struct View {
  char* data = nullptr;
  qc_dtype dtype = 0;       // 0 when it was left out
  int64_t strides[4] = {};  // in bytes; 0 for an axis of one element, which so serves every index

  [[nodiscard]] QC_HD bool present() const { return dtype != 0; }

  [[nodiscard]] QC_HD Vector row(int64_t i = 0, int64_t j = 0, int64_t k = 0) const {
    return {data + i * strides[0] + j * strides[1] + k * strides[2], dtype};
  }

  template <class T>
  [[nodiscard]] QC_HD T& at(int64_t i = 0, int64_t j = 0, int64_t k = 0, int64_t l = 0) const {
    return *reinterpret_cast<T*>(row(i, j, k).data + l * strides[3]);
  }

  // The same elements, with a new axis of one element at that position.
  [[nodiscard]] View with_axis(int axis) const {
    View wider = *this;
    for (int i = 3; i > axis; --i) wider.strides[i] = strides[i - 1];
    wider.strides[axis] = 0;
    return wider;
  }
};

// On the CPU, turns a fault into a message.
class FaultLog {
 public:
  virtual void note(uint32_t fault, const char* tensor, int64_t index, double value) = 0;

 protected:
  ~FaultLog() = default;
};

// Marks an integer output in which -1 is padding. Whatever takes it as an index finds a fault too.
template <class T>
inline constexpr T invalid_index = std::numeric_limits<T>::max();

// Checks of the data. One that fails is reported, and the caller then marks the outputs that it affects:
// with NaN, -1 or invalid_index.
struct Faults {
  uint32_t* status = nullptr;
  FaultLog* log = nullptr;

  // `index` counts along the tensor's first axis.
  QC_HD bool check(bool holds, uint32_t fault, const char* tensor, int64_t index, double value) const {
    if (holds) return true;
#ifdef __CUDA_ARCH__
    if (status != nullptr) atomicOr(status, fault);
#else
    if (log != nullptr) log->note(fault, tensor, index, value);
#endif
    return false;
  }

  QC_HD bool check_index(int64_t value, int64_t limit, const char* tensor, int64_t index) const {
    return check(value >= 0 && value < limit, QC_FAULT_INDEX, tensor, index, static_cast<double>(value));
  }

  // The same, where a negative index is padding and no fault.
  QC_HD bool check_used(int64_t value, int64_t limit, const char* tensor, int64_t index) const {
    return value >= 0 && check_index(value, limit, tensor, index);
  }

  QC_HD bool check_scale(float scale, const char* tensor, int64_t index) const {
    return check(is_finite(scale) && scale >= 0, QC_FAULT_VALUE, tensor, index, scale);
  }

  // Whatever a bad scale meets becomes NaN.
  [[nodiscard]] QC_HD float scale_or_nan(float scale, const char* tensor, int64_t index) const {
    return check_scale(scale, tensor, index) ? scale : NAN;
  }
};

// Values that a GPU thread moves at once.
inline constexpr int chunk_length = 8;

class Arguments {
 public:
  Arguments(const Planning& planning, std::vector<Slot>& slots) : planning_(&planning), recorded_(&slots) {}
  Arguments(const Call& call, const std::vector<Slot>& slots, FaultLog* log = nullptr)
      : call_(&call), replayed_(slots.data()), log_(log) {}

  // A dimension, or an int or bool attribute. When planning, a bound one has its bound and a free one is 0.
  int64_t integer(const char* name, int64_t otherwise = 0) {
    const qc_arg arg = next(name);
    return arg.kind == QC_ARG_INT ? arg.value.integer : otherwise;
  }

  int32_t extent(const char* name) { return checked_extent(name, integer(name)); }
  bool flag(const char* name) { return integer(name) != 0; }

  float real(const char* name, float otherwise = 0) { return static_cast<float>(wide_real(name, otherwise)); }

  double wide_real(const char* name, double otherwise = 0) {
    const qc_arg arg = next(name);
    return arg.kind == QC_ARG_FLOAT ? arg.value.real : otherwise;
  }

  std::string_view word(const char* name) {
    const qc_arg arg = next(name);
    return arg.kind == QC_ARG_STRING ? arg.value.string : "";
  }

  qc_dtype dtype(const char* name) {
    const std::string_view given = word(name);
    if (given == "f16" || given == "bf16") return given == "f16" ? QC_F16 : QC_BF16;
    if (given == "e4m3" || given == "e5m2") return given == "e4m3" ? QC_E4M3 : QC_E5M2;
    if (given == "i8" || given == "u8") return given == "i8" ? QC_I8 : QC_U8;
    return QC_F32;
  }

  View view(const char* name) {
    const qc_arg arg = next(name);
    View view;
    if (arg.kind != QC_ARG_TENSOR) return view;
    const qc_tensor& tensor = *arg.value.tensor;
    view.data = static_cast<char*>(tensor.data);
    view.dtype = tensor.dtype;
    for (int axis = 0; axis < tensor.rank; ++axis)
      view.strides[axis] = tensor.shape[axis] > 1 ? tensor.strides[axis] * dtype_bytes(tensor.dtype) : 0;
    last_axis_ = tensor.rank - 1;
    last_extent_ = tensor.rank > 0 ? tensor.shape[tensor.rank - 1] : 1;
    return view;
  }

  // Of the last tensor that was there.
  [[nodiscard]] int last_rank() const { return last_axis_ + 1; }

  // A matrix, or one row that serves for all.
  View matrix(const char* name) {
    const View given = view(name);
    return last_axis_ == 0 ? given.with_axis(0) : given;
  }

  // A tensor whose last axis is moved in chunks.
  View rows(const char* name) {
    const View given = view(name);
    if (!given.present()) return given;
    auto offsets = reinterpret_cast<int64_t>(given.data);
    for (int axis = 0; axis < last_axis_; ++axis) offsets |= given.strides[axis];
    need_whole_chunks(last_extent_);
    whole_chunks_ = whole_chunks_ && offsets % smaller(16, chunk_length * dtype_bytes(given.dtype)) == 0;
    return given;
  }

  // For a column at which a job starts or stops.
  void need_whole_chunks(int64_t column) { whole_chunks_ = whole_chunks_ && column % chunk_length == 0; }
  [[nodiscard]] bool has_whole_chunks() const { return whole_chunks_; }

  // The count must not grow beyond what it was when planning.
  template <class T>
  T* workspace(int64_t count) {
    const int64_t offset = workspace_bytes_;
    workspace_bytes_ += round_up<int64_t>(count * sizeof(T), QC_WORKSPACE_ALIGNMENT);
    if (call_ == nullptr) return nullptr;
    return reinterpret_cast<T*>(static_cast<char*>(call_->launch().workspace) + offset);
  }
  [[nodiscard]] uint64_t workspace_bytes() const { return workspace_bytes_; }

  [[nodiscard]] Faults faults() const { return {call_ != nullptr ? call_->launch().status : nullptr, log_}; }

  static int32_t checked_extent(const char* name, int64_t size) {
    if (size <= largest_extent) return static_cast<int32_t>(size);
    throw Error(QC_INVALID_SHAPE, std::string(name) + " is " + std::to_string(size) +
                                      "; this kernel takes at most " + std::to_string(largest_extent));
  }

 private:
  qc_arg next(const char* name) {
    if (call_ != nullptr) return (*call_)[*replayed_++];
    recorded_->push_back(planning_->slot(name));
    return planning_->value(name);
  }

  const Planning* planning_ = nullptr;
  std::vector<Slot>* recorded_ = nullptr;
  const Call* call_ = nullptr;
  const Slot* replayed_ = nullptr;
  FaultLog* log_ = nullptr;
  int last_axis_ = 0;
  int64_t last_extent_ = 0;
  int64_t workspace_bytes_ = 0;
  bool whole_chunks_ = true;
};

}  // namespace qc::kernels
