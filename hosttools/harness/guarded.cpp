#include "harness/guarded.hpp"

#include <bit>

namespace qc::harness {
namespace {

// Round outputs the guard is no NaN, since a stray write may well be of one.
constexpr uint8_t output_guard_byte = 0xA5;
constexpr uint64_t prepared_alignment = 16;

uint64_t least_alignment(const Operand& operand) {
  const bool prepared = operand.kind == Operand::Kind::weights && operand.descriptor.layout != QC_CANONICAL;
  return prepared ? prepared_alignment : qc_dtype_bytes(operand.shape.dtype);
}

// Sets the strides, and returns how many of the last axes are contiguous.
int set_strides(Tensor& view, Strides allowed, Placement placement) {
  if (placement == Placement::dense || allowed == Strides::dense || view.rank == 0) return view.rank;
  const bool spread = placement == Placement::misaligned && allowed == Strides::any;
  const int64_t gap = placement == Placement::padded ? 32 : 3;
  int64_t stride = spread ? 2 : 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    view.strides[axis] = stride;
    stride = stride * view.shape[axis] + gap;
  }
  return spread ? 0 : 1;
}

}  // namespace

std::shared_ptr<const Buffer> Pool::take(Device device, uint64_t bytes) {
  if (exact_) return std::make_shared<Buffer>(registry_.allocate(device, bytes));
  const uint64_t rounded = std::bit_ceil(bytes);
  for (const auto& buffer : buffers_) {
    const bool here = buffer->device().type == device.type && buffer->device().ordinal == device.ordinal;
    if (here && buffer.use_count() == 1 && buffer->bytes() == rounded) return buffer;
  }
  return buffers_.emplace_back(std::make_shared<Buffer>(registry_.allocate(device, rounded)));
}

Guarded::Guarded(Pool& pool, Device device, const Operand& operand, Placement placement)
    : name_(operand.name), writable_(operand.access != Access::in), view_(operand.shape) {
  std::fill(std::begin(view_.strides), std::end(view_.strides), 0);
  const int outer_axes = view_.rank - set_strides(view_, operand.strides, placement);
  const uint64_t element_bytes = qc_dtype_bytes(view_.dtype);

  begin_ = pool.guard_bytes() + (placement == Placement::misaligned ? least_alignment(operand) : 0);
  if (view_.elements() > 0) runs_ = {begin_};
  run_bytes_ = element_bytes;
  for (int axis = outer_axes; axis < view_.rank; ++axis)
    run_bytes_ *= static_cast<uint64_t>(view_.shape[axis]);
  for (int axis = 0; axis < outer_axes; ++axis) {
    std::vector<uint64_t> starts;
    for (const uint64_t start : runs_) {
      for (int64_t i = 0; i < view_.shape[axis]; ++i) {
        starts.push_back(start + static_cast<uint64_t>(i * view_.strides[axis]) * element_bytes);
      }
    }
    runs_ = std::move(starts);
  }
  end_ = runs_.empty() ? begin_ : runs_.back() + run_bytes_;

  image_.assign(end_ + pool.guard_bytes(), writable_ ? output_guard_byte : nan_byte);
  buffer_ = pool.take(device, image_.size());
  view_.device = device;
  view_.data = static_cast<char*>(buffer_->data()) + begin_;
}

void Guarded::load(std::span<const uint8_t> contents, uint8_t poison) {
  for (size_t run = 0; run < runs_.size(); ++run) {
    if (contents.empty()) {
      std::memset(&image_[runs_[run]], poison, run_bytes_);
    } else {
      std::memcpy(&image_[runs_[run]], &contents[run * run_bytes_], run_bytes_);
    }
  }
  buffer_->write(image_.data(), image_.size());
}

std::string Guarded::locate(uint64_t offset) const {
  if (offset < begin_) return "wrote " + std::to_string(begin_ - offset) + " bytes before " + name_;
  if (offset >= end_)
    return "wrote past the end of " + name_ + ", by " + std::to_string(offset - end_) + " bytes";
  const std::string place = name_ + ", at byte " + std::to_string(offset - begin_);
  return (writable_ ? "wrote between the rows of " : "changed the input ") + place;
}

host::Bytes Guarded::collect(std::vector<std::string>& findings) const {
  host::Bytes now(image_.size());
  buffer_->read(now.data(), now.size());
  host::Bytes contents;
  if (writable_) {
    contents.resize(runs_.size() * run_bytes_);
    for (size_t run = 0; run < runs_.size(); ++run) {
      std::memcpy(&contents[run * run_bytes_], &now[runs_[run]], run_bytes_);
      std::memcpy(&now[runs_[run]], &image_[runs_[run]], run_bytes_);
    }
  }
  if (now != image_) {
    const auto changed = std::mismatch(now.begin(), now.end(), image_.begin()).first;
    findings.push_back(locate(static_cast<uint64_t>(changed - now.begin())));
  }
  return contents;
}

}  // namespace qc::harness
