// Moves a parameter from the files to its device, a few megabytes at a time.
#include "checkpoint_api/parameter.hpp"
#include "common/stream.hpp"
#include "core/src/errors.hpp"

namespace qc::checkpoint_api {
namespace {

constexpr uintptr_t kMemoryAlignment = 16;

class Loader {
 public:
  Loader(const qc_parameter& parameter, const qc_launch& launch)
      : parameter_(parameter),
        registry_(parameter.checkpoint->registry),
        model_(parameter.checkpoint->model),
        launch_(launch),
        stream_(host::Stream::borrowed(registry_, parameter.device, launch.stream)) {}

  void load_dense() const {
    const model::Entry& entry = parameter_.first();
    const qc_dtype dtype = parameter_.dense.dtype;
    auto* to = static_cast<uint8_t*>(parameter_.dense.data);
    if (on_cpu() && dtype == entry.dtype()) return model_.read_into(entry, to);
    model_.read_in_parts(entry, [&](std::span<const uint8_t> part) {
      host::Bytes converted;
      if (dtype != entry.dtype()) part = converted = host::encode(host::decode(part, entry.dtype()), dtype);
      upload(to, std::as_bytes(part));
      to += part.size();
    });
  }

  void load_packed() {
    const model::Entry& entry = parameter_.first();
    for (size_t i = 0; i < parameter_.planes.size(); ++i) {
      const host::Bytes plane = entry.read_plane(i);
      upload(parameter_.planes[i].data, std::as_bytes(std::span(plane)));
    }
    if (entry.permuted) {
      const std::vector<int32_t> perm = entry.read_perm();
      upload(parameter_.perm.data, std::as_bytes(std::span(perm)));
    }
    const Weights& weights = parameter_.weights;
    for (int64_t expert = 0; expert < weights.experts && weights.bytes > 0; ++expert) {
      for (int64_t row = 0; row < weights.rows; row += parameter_.rows_at_once)
        load_rows(expert, row, std::min(row + parameter_.rows_at_once, weights.rows));
    }
    stream_.synchronize();
  }

 private:
  [[nodiscard]] bool on_cpu() const { return parameter_.device.type == QC_CPU; }
  [[nodiscard]] uint64_t bytes_of(int64_t rows) const { return parameter_.rows[0].bytes(rows); }

  // Waits, so that the source may be reused.
  void upload(void* to, checkpoint::Bytes from) const {
    stream_.copy(to, from.data(), from.size());
    stream_.synchronize();
  }

  void fetch_part(size_t part, int64_t first, int64_t count, uint8_t* to) {
    const model::PackedRows& rows = parameter_.rows[part];
    if (on_cpu()) {
      rows.read(first, count, to);
    } else if (const std::byte* mapped = rows.mapped(first)) {
      stream_.copy(to, mapped, bytes_of(count));
    } else {
      made_.resize(bytes_of(count));
      rows.read(first, count, made_.data());
      upload(to, std::as_bytes(std::span(made_)));
    }
    model_.release_pages(*parameter_.parts[part], bytes_of(count));
  }

  // Writes canonical rows of the joined matrix to the device.
  void fetch(int64_t expert, int64_t begin, int64_t end, uint8_t* to) {
    int64_t top = 0;
    for (size_t part = 0; part < parameter_.parts.size(); ++part) {
      const int64_t rows = parameter_.parts[part]->weight_shape().rows;
      const int64_t first = std::max(begin, top);
      if (const int64_t count = std::min(end, top + rows) - first; count > 0)
        fetch_part(part, expert * rows + first - top, count, to + bytes_of(first - begin));
      top += rows;
    }
  }

  void load_rows(int64_t expert, int64_t begin, int64_t end) {
    Weights one = parameter_.weights;
    one.bytes /= std::exchange(one.experts, 1);
    one.plane_count = 0;
    auto* const start = static_cast<uint8_t*>(one.data) + expert * one.bytes;
    if (!parameter_.prepare) return fetch(expert, begin, end, start + bytes_of(begin));
    one.data = start;
    const Launch launch(launch_.stream, launch_.workspace, parameter_.prepare->workspace_bytes());
    Weights staged = registry_.weights(one.format, end - begin, one.cols, one.device);
    staged.data = static_cast<uint8_t*>(launch.workspace) + launch.workspace_bytes;
    fetch(expert, begin, end, static_cast<uint8_t*>(staged.data));
    parameter_.prepare->run({{"canonical", staged}, {"prepared", one}, {"row_begin", begin}}, launch);
  }

  const qc_parameter& parameter_;
  const Registry& registry_;
  const model::Model& model_;
  const qc_launch& launch_;
  host::Stream stream_;
  host::Bytes made_;  // rows that an importer made, on their way to a GPU
};

void check_memory(const qc_parameter& parameter, const void* memory, uint64_t bytes,
                  const qc_launch& launch) {
  using core::fail;
  core::check_flags(launch.flags, QC_RUN_CONSTANT_WEIGHTS, "the launch");
  if (bytes < parameter.bytes)
    fail(QC_INVALID_ARGUMENT, "the memory has ", bytes, " bytes, but it needs ", parameter.bytes);
  if (memory == nullptr && parameter.bytes > 0) fail(QC_INVALID_ARGUMENT, "the memory is null");
  const auto start = reinterpret_cast<uintptr_t>(memory);
  if (start % kMemoryAlignment != 0)
    fail(QC_UNSUPPORTED_LAYOUT, "the memory must be aligned to ", kMemoryAlignment, " bytes");
  if (parameter.workspace_bytes == 0) return;
  const uint64_t given = launch.workspace == nullptr ? 0 : launch.workspace_bytes;
  if (given < parameter.workspace_bytes) {
    fail(QC_INSUFFICIENT_WORKSPACE, "the workspace has ", given, " bytes, but it needs ",
         parameter.workspace_bytes);
  }
  const auto workspace = reinterpret_cast<uintptr_t>(launch.workspace);
  if (workspace < start + parameter.bytes && start < workspace + parameter.workspace_bytes)
    fail(QC_INVALID_ARGUMENT, "the workspace overlaps the memory");
}

}  // namespace

void load_parameter(qc_parameter& parameter, void* memory, uint64_t bytes, const qc_launch& launch) {
  try {
    core::in_context(parameter.label, [&] {
      check_memory(parameter, memory, bytes, launch);
      for (const auto& [data, offset] : parameter.offsets) *data = static_cast<char*>(memory) + offset;
      Loader loader(parameter, launch);
      parameter.first().packed() ? loader.load_packed() : loader.load_dense();
    });
  } catch (...) {
    for (const auto& [data, offset] : parameter.offsets) *data = nullptr;
    throw;
  }
}

}  // namespace qc::checkpoint_api
