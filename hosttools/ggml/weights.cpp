#include "weights.hpp"

#include "common/stream.hpp"

#include <algorithm>

namespace qc::ggml {
namespace {

constexpr int64_t staging_bytes = 16 << 20;
constexpr int64_t row_granule = 64;  // of `prepare`

const ggml_tensor& root_of(const ggml_tensor& tensor) {
  return tensor.view_src != nullptr ? *tensor.view_src : tensor;
}

// Some whole experts, or some rows of one.
struct Part {
  int64_t first_expert, experts;
  int64_t first_row, rows;
};

// Rearranges weights in place, a part at a time. Prepared parts are no shorter than canonical ones. So going
// from the last to the first when preparing, and the other way after, overwrites only what has been moved.
class Rearrangement {
 public:
  // It enlarges `staging` if it must.
  Rearrangement(const Weights& prepared, Buffer& staging)
      : whole_(prepared),
        staging_(staging),
        stream_(host::Stream::default_of(registry(), prepared.device)),
        row_bytes_(static_cast<int64_t>(registry().weights(prepared.format, 1, prepared.cols).bytes)) {
    const int64_t rows = std::max(staging_bytes / row_bytes_ / row_granule, int64_t{1}) * row_granule;
    const int64_t experts = std::max(rows / whole_.rows, int64_t{1});
    for (int64_t expert = 0; expert < whole_.experts; expert += experts) {
      for (int64_t row = 0; row < whole_.rows; row += rows)
        parts_.push_back(
            {expert, std::min(experts, whole_.experts - expert), row, std::min(rows, whole_.rows - row)});
    }
    const uint64_t needed = bytes_of(parts_.front());
    if (staging_.bytes() < needed) staging_ = registry().allocate(whole_.device, needed);
  }

  void prepare() const {
    const Plan plan = planned("prepare");
    std::for_each(parts_.rbegin(), parts_.rend(), [&](const Part& part) {
      stream_.copy(staging_.data(), canonical_place(part), bytes_of(part));
      run(plan, part);
    });
    stream_.synchronize();
  }

  void unprepare() const {
    const Plan plan = planned("unprepare");
    for (const Part& part : parts_) {
      run(plan, part);
      stream_.copy(canonical_place(part), staging_.data(), bytes_of(part));
    }
    stream_.synchronize();
  }

 private:
  [[nodiscard]] Plan planned(const char* operation) const {
    return registry().plan(operation, whole_.device, {{"format", whole_.format}});
  }

  [[nodiscard]] uint64_t bytes_of(const Part& part) const { return part.experts * part.rows * row_bytes_; }

  [[nodiscard]] char* canonical_place(const Part& part) const {
    return static_cast<char*>(whole_.data) + (part.first_expert * whole_.rows + part.first_row) * row_bytes_;
  }

  void run(const Plan& plan, const Part& part) const {
    Weights staged = registry().weights(whole_.format, part.rows, whole_.cols, whole_.device,
                                        Layout::canonical, part.experts);
    staged.data = staging_.data();
    const uint64_t expert_bytes = whole_.bytes / whole_.experts;
    Weights prepared = whole_;
    prepared.data = static_cast<char*>(whole_.data) + part.first_expert * expert_bytes;
    prepared.bytes = part.experts * expert_bytes;
    prepared.experts = part.experts;
    plan.run({{"canonical", staged}, {"prepared", prepared}, {"row_begin", part.first_row}});
  }

  Weights whole_;
  Buffer& staging_;
  host::Stream stream_;
  int64_t row_bytes_;
  std::vector<Part> parts_;
};

void begin_change(WrappedDevice& device) {
  for (const Stream* stream : device.streams) stream->synchronize();
  ++device.epoch;
}

// By address, so that a tensor which was made over another's memory finds it too.
void restore_overlapping(WrappedBuffer& buffer, const ggml_tensor& tensor, bool for_good) {
  const auto* begin = static_cast<const char*>(tensor.data);
  for (auto entry = buffer.known.begin(); entry != buffer.known.end();) {
    auto& [address, known] = *entry;
    const bool is_hit =
        known.prepared && address < begin + ggml_nbytes(&tensor) && begin < address + known.bytes;
    if (is_hit) {
      begin_change(buffer.device);
      const Weights& weights = *known.prepared;
      Buffer staging;
      Rearrangement(weights, staging).unprepare();
      // Stock's kernels read a little past the end, and need zeros there.
      const uint64_t used =
          registry()
              .weights(weights.format, weights.rows, weights.cols, cpu, Layout::canonical, weights.experts)
              .bytes;
      const auto stream = host::Stream::default_of(registry(), weights.device);
      stream.fill(static_cast<char*>(weights.data) + used, 0, weights.bytes - used);
      stream.synchronize();
      known.prepared.reset();
      if (for_good) {
        const std::lock_guard lock(buffer.taken_mutex);
        buffer.taken.erase(address);
      }
    }
    entry = is_hit && !for_good ? buffer.known.erase(entry) : std::next(entry);
  }
}

}  // namespace

WrappedBuffer* buffer_of(const ggml_tensor& tensor) {
  const ggml_backend_buffer* buffer = root_of(tensor).buffer;
  const bool is_ours = buffer != nullptr && buffer->buft->iface.get_name == buffer_type_interface().get_name;
  return is_ours ? static_cast<WrappedBuffer*>(buffer->context) : nullptr;
}

bool is_constant(const ggml_tensor& tensor) {
  if (tensor.op != GGML_OP_NONE || tensor.view_src != nullptr || tensor.buffer == nullptr) return false;
  return tensor.buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS ||
         (is_under_test() && tensor.buffer->usage == GGML_BACKEND_BUFFER_USAGE_ANY);
}

State state_of(const ggml_tensor& tensor) {
  const WrappedBuffer* buffer = buffer_of(tensor);
  if (buffer == nullptr) return State::untouched;
  const auto found = buffer->known.find(static_cast<const char*>(tensor.data));
  if (found == buffer->known.end()) return State::untouched;
  return found->second.prepared ? State::prepared : State::canonical_for_good;
}

bool needs_keeping(const ggml_tensor& tensor) {
  const ggml_tensor& root = root_of(tensor);
  if (buffer_of(root) == nullptr || format_of(root) == nullptr) return false;
  return state_of(root) == State::prepared || (state_of(root) == State::untouched && is_constant(root));
}

void prepare(const ggml_tensor& tensor, Buffer& staging) {
  if (state_of(tensor) != State::untouched) return;
  WrappedBuffer& buffer = *buffer_of(tensor);
  const Weights weights = describe_weights(tensor, buffer.device.device, Layout::prepared);
  begin_change(buffer.device);
  Rearrangement(weights, staging).prepare();
  buffer.known[static_cast<const char*>(tensor.data)] = {weights.bytes, weights};
  buffer.has_prepared = true;
}

void keep_canonical(const ggml_tensor& tensor) {
  const ggml_tensor& root = root_of(tensor);
  WrappedBuffer& buffer = *buffer_of(root);
  restore_overlapping(buffer, root, true);
  buffer.known[static_cast<const char*>(root.data)] = {ggml_nbytes(&root), std::nullopt};
  const std::lock_guard lock(buffer.taken_mutex);
  buffer.taken.erase(root.data);
}

void make_canonical(const ggml_tensor& tensor, Access access) {
  WrappedBuffer* buffer = buffer_of(tensor);
  if (buffer == nullptr || !buffer->has_prepared) return;
  const std::unique_lock lock(layout_mutex());
  if (guarded([&] { restore_overlapping(*buffer, tensor, access == Access::write); }) != GGML_STATUS_SUCCESS)
    GGML_ABORT("%s could not be put back in its own layout", tensor.name);
}

void note_taken(const ggml_tensor& weights) {
  WrappedBuffer* buffer = buffer_of(weights);
  if (buffer == nullptr || state_of(weights) == State::canonical_for_good) return;
  const std::lock_guard lock(buffer->taken_mutex);
  buffer->taken[weights.data] = ggml_backend_buffer_get_alloc_size(weights.buffer, &weights);
}

void report_share(WrappedDevice& device) {
  uint64_t all = 0, ours = 0;
  for (const ggml_backend_buffer* handle : device.buffers) {
    if (handle->usage != GGML_BACKEND_BUFFER_USAGE_WEIGHTS) continue;
    auto& buffer = *static_cast<WrappedBuffer*>(handle->context);
    const std::lock_guard lock(buffer.taken_mutex);
    all += handle->size;
    for (const auto& [address, bytes] : buffer.taken) ours += bytes;
  }
  if (device.reported.exchange(all + ours) == all + ours || all == 0) return;
  say(cat(device.name, " runs ", fixed(100.0 * static_cast<double>(ours) / static_cast<double>(all), 1),
          "% of its ", size_text(all), " of weights, and leaves the rest to ",
          ggml_backend_dev_name(device.stock)));
}

}  // namespace qc::ggml
