#include "model/model.hpp"

#include "checkpoint/locate.hpp"
#include "model/packed_file.hpp"
#include "model/schemes.hpp"
#include "model/writers.hpp"

namespace qc::model {
namespace {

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
    entry.format = found->second.name;
    entry.read = [registry, &tensor, format = entry.format, shape = entry.weight_shape()] {
      const host::OwnedWeights weights(registry, format, shape, cpu);
      copy_stored(tensor, weights.buffer().data(), weights.buffer().bytes());
      return Packed{weights};
    };
  }
  return entries;
}

// Nothing in a tensor shows that its model multiplies by it from the other side.
bool is_stored_transposed(const std::string& model_type, const Entry& entry) {
  const auto ends = [&](std::string_view suffix) { return entry.name.ends_with(suffix); };
  if (model_type == "gpt2" || model_type == "openai-gpt") {
    return entry.shape.size() == 2 && (ends(".c_attn.weight") || ends(".q_attn.weight") ||
                                       ends(".c_proj.weight") || ends(".c_fc.weight"));
  }
  return (model_type == "gpt_oss" || model_type.starts_with("llama4")) && entry.shape.size() == 3 &&
         (ends(".gate_up_proj") || ends(".down_proj"));
}

}  // namespace

Model::Model(const Registry& registry, const std::string& path) : path_(path), checkpoint_(path) {
  if (checkpoint_.container() == checkpoint::Container::gguf) {
    entries_ = gguf_entries(registry, checkpoint_);
  } else {
    const bool ours = is_packed_file(checkpoint_);
    const Config config = ours ? embedded_config(checkpoint_) : read_config(checkpoint::locate(path).front());
    entries_ =
        ours ? packed_file_entries(registry, checkpoint_) : imported_entries(registry, checkpoint_, config);
    config_ = config.model.is_null() ? "" : config.model.dump();
    config_files_ = config.files;
    for (Entry& entry : entries_) {
      if (!entry.packed())
        entry.transposed = is_stored_transposed(text_of(config.model, "model_type"), entry);
    }
  }
  for (const Entry& entry : entries_) {
    if (!by_name_.emplace(entry.name, &entry).second)
      throw checkpoint::Error(
          path, "tensor " + checkpoint::quote(entry.name) + " is there both dense and quantized");
  }
  release_pages();
}

const Entry* Model::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

std::vector<std::string> Model::files() const {
  std::vector<std::string> paths = config_files_;
  paths.push_back(checkpoint::locate(path_).front());
  for (const checkpoint::MappedFile& file : checkpoint_.files()) paths.push_back(file.path());
  return paths;
}

void Model::release_pages() const {
  for (const checkpoint::MappedFile& file : checkpoint_.files()) file.release_pages();
}

}  // namespace qc::model
