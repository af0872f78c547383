#include "model/model.hpp"

#include <malloc.h>

#include "checkpoint/locate.hpp"
#include "model/metadata.hpp"
#include "model/packed_file.hpp"
#include "model/roles.hpp"
#include "model/schemes.hpp"
#include "model/writers.hpp"

namespace qc::model {
namespace {

constexpr const char* kTensorScale = "tensor_scale";

// Null unless the format has a plane for it.
const checkpoint::Tensor* second_scale(const checkpoint::Checkpoint& file, const Entry& entry) {
  if ((entry.format != "nvfp4_gguf" && entry.format != "fp8_gguf") || !entry.name.ends_with(".weight"))
    return nullptr;
  const checkpoint::Tensor* scale = file.find_tensor(gguf_scale_name(entry.name));
  const int64_t experts = entry.weight_shape().experts;
  if (scale == nullptr || (scale->type->name == "F32" && element_count(*scale) == experts)) return scale;
  throw checkpoint::Error(file.files()[scale->file].path(), "tensor " + quote(scale->name) + " must be " +
                                                                std::to_string(experts) + " values in F32");
}

void attach_scale(const checkpoint::Tensor& scale, Entry& entry) {
  const int64_t experts = entry.weight_shape().experts;
  entry.planes = {{kTensorScale, QC_F32, experts > 1 ? Shape{experts, 1} : Shape{1}}};
  entry.read_plane = [&scale](size_t /*plane*/) { return stored_copy(scale); };
  entry.stored = nullptr;
}

// Release 0.1.0 copied the scale into safetensors as a tensor of its own, so those files need this too.
void attach_second_scales(const checkpoint::Checkpoint& file, std::vector<Entry>& entries) {
  TensorSet used;
  for (Entry& entry : entries) {
    const checkpoint::Tensor* scale = entry.planes.empty() ? second_scale(file, entry) : nullptr;
    if (scale != nullptr) attach_scale(**used.insert(scale).first, entry);
  }
  std::erase_if(entries, [&](const Entry& entry) { return used.contains(entry.stored); });
}

std::vector<Entry> gguf_entries(const Registry& registry, const checkpoint::Checkpoint& file) {
  std::map<int64_t, host::FormatInfo> formats;
  for (const std::string& name : registry.list(QC_FORMAT)) {
    const host::FormatInfo info = host::format_info(registry, name);
    formats.emplace(info.gguf_type, info);
  }
  std::vector<Entry> entries;
  for (const checkpoint::Tensor& tensor : file.tensors()) {
    Entry& entry = entries.emplace_back(plain_entry(tensor));
    const auto found = formats.find(tensor.type->gguf_id);
    if (found == formats.end() || !fits_gguf(found->second)) continue;
    // ggml's own blocks may be shorter than the format's.
    if (const int64_t cols = entry.weight_shape().cols; cols % found->second.block_length != 0) {
      throw checkpoint::Error(file.files()[tensor.file].path(),
                              cat("tensor ", quote(tensor.name), " has rows of ", cols, " values, but ",
                                  found->second.name, " needs a multiple of ", found->second.block_length));
    }
    entry.format = found->second.name;
    entry.blocks = &tensor;
  }
  return entries;
}

}  // namespace

std::string gguf_scale_name(const std::string& weights) {
  return weights.substr(0, weights.rfind('.')) + ".scale";
}

Model::Model(const Registry& registry, const std::vector<std::string>& paths)
    : path_(paths.at(0)), checkpoint_(paths) {
  if (checkpoint_.container() == checkpoint::Container::gguf) {
    entries_ = gguf_entries(registry, checkpoint_);
  } else {
    const bool ours = is_packed_file(checkpoint_);
    if (ours) config_ = embedded_config(checkpoint_);
    if (config_.model.is_null() && !has_gguf_names())
      config_ = read_config(checkpoint::locate(path_).front());
    entries_ = ours ? packed_file_entries(checkpoint_) : imported_entries(registry, checkpoint_, config_);
    for (Entry& entry : entries_) {
      if (!entry.packed()) entry.transposed = is_stored_transposed(config_.model, entry);
    }
  }
  if (has_gguf_names()) {
    attach_second_scales(checkpoint_, entries_);
    if (config_.generation.is_null()) config_.generation = gguf_generation_config(checkpoint_);
  }
  for (const Entry& entry : entries_) {
    if (!by_name_.emplace(entry.name, &entry).second)
      throw checkpoint::Error(path_, "tensor " + quote(entry.name) + " is there both dense and quantized");
  }
  for (const checkpoint::MappedFile& file : checkpoint_.files()) file.release_pages();
}

const Entry* Model::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

bool Model::has_gguf_names() const {
  return checkpoint_.container() == checkpoint::Container::gguf ||
         checkpoint_.find_value("general.architecture") != nullptr;
}

std::vector<std::string> Model::files() const {
  Names paths{checkpoint::locate(path_).front()};
  for (const checkpoint::MappedFile& file : checkpoint_.files()) add_once(paths, file.path());
  for (const std::string& file : config_.files) add_once(paths, file);
  return paths;
}

void Model::release_pages(const Entry& entry, uint64_t bytes) const {
  // Freed tensors would otherwise pile up in the heap's gaps.
  if (pages_.after_reading(entry.file, bytes)) malloc_trim(0);
}

void Model::for_each_part(const Entry& entry, const std::function<void(uint64_t, uint64_t)>& read) const {
  const checkpoint::Tensor& tensor = *entry.stored;
  const uint64_t step = checkpoint::PageRelease::kBytes / tensor.type->block_bytes * tensor.type->block_bytes;
  for (uint64_t first = 0; first < tensor.data.size(); first += step) {
    const uint64_t bytes = std::min(step, tensor.data.size() - first);
    read(first, bytes);
    pages_.after_reading(entry.file, bytes);
  }
}

void Model::read_in_parts(const Entry& entry,
                          const std::function<void(std::span<const uint8_t>)>& take) const {
  host::Bytes part;
  for_each_part(entry, [&](uint64_t first, uint64_t bytes) {
    part.resize(bytes);
    copy_stored(*entry.stored, part.data(), bytes, first);
    take(part);
  });
}

void Model::read_into(const Entry& entry, uint8_t* to) const {
  for_each_part(
      entry, [&](uint64_t first, uint64_t bytes) { copy_stored(*entry.stored, to + first, bytes, first); });
}

}  // namespace qc::model
