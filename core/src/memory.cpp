#include "memory.hpp"

#include "registry/dtype.hpp"

namespace qc::core {
namespace {

using registry::Strides;

size_t rank_of(const qc_tensor& tensor) { return static_cast<size_t>(tensor.rank); }
uint64_t element_bytes(const qc_tensor& tensor) { return registry::dtype_info(tensor.dtype).bytes; }

[[noreturn, gnu::cold]] void refuse_strides(const char* name, const qc_tensor& tensor, const char* cause) {
  fail(QC_UNSUPPORTED_LAYOUT, name, " has the shape ", shape_text({tensor.shape, rank_of(tensor)}),
       " and the strides ", shape_text({tensor.strides, rank_of(tensor)}), ", but ", cause);
}

// Each axis must step over everything that the axes with smaller strides span.
bool overlaps_itself(const qc_tensor& view) {
  for (size_t axis = 0; axis < rank_of(view); ++axis) {
    if (view.shape[axis] == 1) continue;
    int64_t inner_span = 1;
    for (size_t other = 0; other < rank_of(view); ++other) {
      if (other != axis && view.strides[other] <= view.strides[axis]) {
        inner_span += (view.shape[other] - 1) * view.strides[other];
      }
    }
    if (view.strides[axis] < inner_span) return true;
  }
  return false;
}

// Returns the elements from the first to the last. Strides that are never followed become the dense ones.
int64_t normalise(const char* name, const qc_tensor& tensor, Strides allowed, bool written, qc_tensor& view) {
  bool empty = false;
  bool strided = false;
  for (size_t axis = 0; axis < rank_of(tensor); ++axis) {
    empty |= tensor.shape[axis] == 0;
    strided |= tensor.strides[axis] != 0;
  }
  view = {QC_TENSOR_SIZE, tensor.dtype, tensor.device, tensor.data, tensor.rank, {}, {}};
  bool dense = true;
  int64_t dense_stride = 1;
  int64_t span = 1;
  for (size_t axis = rank_of(tensor); axis-- > 0;) {
    const int64_t extent = std::max<int64_t>(tensor.shape[axis], 1);
    const int64_t stride = strided && !empty && extent > 1 ? tensor.strides[axis] : dense_stride;
    if (stride < 0) refuse_strides(name, tensor, "strides cannot be negative");
    int64_t reach = 0;
    if (__builtin_mul_overflow(extent - 1, stride, &reach) || reach > kMostElements - span) {
      refuse_strides(name, tensor, "that spans more than 2^56 elements");
    }
    view.shape[axis] = tensor.shape[axis];
    view.strides[axis] = stride;
    dense &= stride == dense_stride;
    span += reach;
    dense_stride *= extent;
  }
  if (dense) return empty ? 0 : span;
  if (allowed == Strides::dense) refuse_strides(name, tensor, "must be dense and row-major");
  if (allowed == Strides::rows && view.strides[view.rank - 1] != 1) {
    refuse_strides(name, tensor, "its last axis must be contiguous");
  }
  if (written && overlaps_itself(view)) refuse_strides(name, tensor, "an output's elements must not overlap");
  return span;
}

bool same_view(const Region& a, const Region& b) {
  if (a.tensor == nullptr || b.tensor == nullptr || a.begin != b.begin || a.end != b.end) return false;
  return element_bytes(*a.tensor) == element_bytes(*b.tensor) &&
         std::ranges::equal(a.tensor->shape, b.tensor->shape) &&
         std::ranges::equal(a.tensor->strides, b.tensor->strides);
}

// The bytes that a region covers within each period of `pitch` bytes.
uint64_t width_within(const Region& region, uint64_t pitch) {
  if (region.tensor == nullptr) return region.end - region.begin;
  const qc_tensor& view = *region.tensor;
  uint64_t width = element_bytes(view);
  for (size_t axis = 0; axis < rank_of(view); ++axis) {
    const uint64_t step = static_cast<uint64_t>(view.strides[axis]) * element_bytes(view);
    if (step % pitch != 0) width += step * static_cast<uint64_t>(view.shape[axis] - 1);
  }
  return width;
}

// Views cut from one tensor, such as Q and K of a fused projection, interleave without touching: at
// one of their strides, each keeps to its own part of the period.
bool interleaved(const Region& a, const Region& b) {
  for (const qc_tensor* view : {a.tensor, b.tensor}) {
    for (size_t axis = 0; view != nullptr && axis < rank_of(*view); ++axis) {
      const uint64_t pitch = static_cast<uint64_t>(view->strides[axis]) * element_bytes(*view);
      if (pitch == 0) continue;
      const uint64_t gap = (b.begin % pitch + pitch - a.begin % pitch) % pitch;
      if (width_within(a, pitch) <= gap && gap + width_within(b, pitch) <= pitch) return true;
    }
  }
  return false;
}

}  // namespace

void Footprint::add_tensor(const char* name, const qc_tensor& tensor, Strides strides, bool written,
                           qc_tensor& view, Mask slot, Mask may_alias) {
  check_device(name, tensor.device);
  const auto span = static_cast<uint64_t>(normalise(name, tensor, strides, written, view));
  if (span == 0) return;
  add_bytes(name, view.data, span * element_bytes(view), element_bytes(view), written);
  Region& region = regions_[count_ - 1];
  region.tensor = &view;
  region.slot = slot;
  region.may_alias = may_alias;
}

void Footprint::add_bytes(const char* name, const void* data, uint64_t bytes, uint64_t alignment,
                          bool written) {
  if (bytes == 0) return;
  const auto begin = reinterpret_cast<uintptr_t>(data);
  if (data == nullptr) fail(QC_INVALID_ARGUMENT, name, " has ", bytes, " bytes, but its data is null");
  if (const uint64_t excess = begin & (alignment - 1); excess != 0) {
    fail(QC_UNSUPPORTED_LAYOUT, name, " must be aligned to ", alignment, " bytes, but its address is ",
         excess, " past that");
  }
  if (begin + bytes < begin) fail(QC_INVALID_ARGUMENT, name, " runs past the end of the address space");
  regions_[count_++] = {name, begin, begin + bytes, nullptr, 0, 0, written};
}

void Footprint::check_overlap() const {
  const std::span regions(regions_.data(), count_);
  for (const Region& output : regions) {
    if (!output.written) continue;
    for (const Region& other : regions) {
      if (&other == &output || other.begin >= output.end || output.begin >= other.end) continue;
      const bool may_alias = (output.may_alias & other.slot) != 0 || (other.may_alias & output.slot) != 0;
      if ((may_alias && same_view(output, other)) || interleaved(output, other)) continue;
      fail(QC_INVALID_ARGUMENT, output.name, " is written, but overlaps ", other.name,
           may_alias ? "; the two may only share memory exactly, with one address, shape and strides" : "");
    }
  }
}

}  // namespace qc::core
