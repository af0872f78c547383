#include "cli/destination.hpp"

#include <filesystem>

#include "checkpoint/locate.hpp"
#include "cli/command.hpp"
#include "cli/table.hpp"

namespace qc::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kIndexName = "model.safetensors.index.json";
constexpr const char* kConfigName = "config.json";
constexpr const char* kGenerationName = "generation_config.json";

bool ends_in_any(const std::string& name, std::initializer_list<const char*> endings) {
  return std::ranges::any_of(endings, [&](const char* ending) { return lowercase(name).ends_with(ending); });
}

bool holds_weights(const std::string& name) {
  return ends_in_any(name, {".safetensors", ".gguf", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".msgpack",
                            ".onnx", ".onnx_data", ".ot", ".tflite", ".index.json"});
}

bool is_our_shard_or_index(const std::string& name) {
  const auto part = checkpoint::PartName::parse(name);
  return name == "model.safetensors" || name == kIndexName ||
         (part && part->stem == "model" && part->extension == ".safetensors");
}

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_same(const fs::path& a, const fs::path& b) {
  std::error_code absent;
  return fs::equivalent(a, b, absent);
}

fs::path folder_of(const model::Model& source) {
  return is_folder(source.path()) ? fs::path(source.path()) : fs::absolute(source.path()).parent_path();
}

// Sorted, and without hidden ones.
std::vector<fs::path> contents_of(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (!entry.path().filename().string().starts_with('.')) paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

// Empty when the folder does not open.
std::vector<std::string> opened_as(const fs::path& folder, const std::string& added_name = "") {
  try {
    return checkpoint::locate(folder, added_name);
  } catch (const checkpoint::Error&) {
    return {};
  }
}

// A file may go into its source's folder only if that opens afterwards as it did before.
void refuse_spoiling(const model::Model& source, const std::string& output) {
  const fs::path folder = folder_of(source);
  const bool named = is_folder(source.path());
  if (!is_same(fs::absolute(output).parent_path(), folder) || !(named || is_there(folder / kConfigName)))
    return;
  const std::string name = fs::path(output).filename();
  const std::vector<std::string> before = opened_as(folder);
  const bool gguf_file = !named && source.checkpoint().container() == checkpoint::Container::gguf;
  const bool is_checkpoint = ends_in_any(name, {".safetensors", ".gguf"});
  // GGUF files stand alone, and people keep several side by side.
  const bool harmless = gguf_file && lowercase(name).ends_with(".gguf");
  const bool replaces =
      is_there(output) && (!is_checkpoint || std::ranges::count(before, (folder / name).string()) > 0 ||
                           checkpoint::is_one_of_several_shards(output));
  const bool hides = !before.empty() && opened_as(folder, name) != before;
  if (harmless || !(replaces || hides)) return;
  throw Failure(output + ": this output would spoil the model in " + folder.string() +
                "; write it to another folder");
}

model::Json shard_index(const model::Conversion& conversion, const std::vector<std::string>& names) {
  model::Json index;
  for (size_t file = 0; file < conversion.files().size(); ++file) {
    for (const checkpoint::Tensor& tensor : conversion.files()[file].tensors)
      index["weight_map"][tensor.name] = names[file];
  }
  uint64_t bytes = 0;
  for (const model::Step& step : conversion.steps()) bytes += step.bytes;
  index["metadata"]["total_size"] = bytes;
  return index;
}

}  // namespace

void refuse_lone_shard(const model::Model& source) {
  const auto& files = source.checkpoint().files();
  if (source.checkpoint().container() == checkpoint::Container::gguf || files[0].path() != source.path())
    return;
  if (checkpoint::is_one_of_several_shards(source.path()))
    throw Failure(source.path() + ": this is one shard of several; name its folder, or the index, as IN");
}

bool names_a_folder(const model::Model& source, const std::string& output) {
  const bool asked = is_folder(output) || output.ends_with('/');
  if (asked && source.has_gguf_names())
    throw Failure(output + ": a GGUF model is one file; name the output *.gguf or *.safetensors");
  return asked || (is_folder(source.path()) && !source.has_gguf_names() && !output.empty() &&
                   !is_there(output) && !ends_in_any(output, {".safetensors", ".gguf"}));
}

Destination::Destination(const model::Model& source, std::vector<std::string> inputs,
                         const std::string& output, size_t shards) {
  if (shards == 0) {
    files_.emplace(std::vector{output}, inputs);
    refuse_spoiling(source, output);
    return;
  }
  folder_ = output;
  if (is_same(output, folder_of(source)))
    throw Failure(output + ": this output would spoil the model that it is made from; name another folder");
  for (size_t shard = 1; shard <= shards; ++shard)
    names_.push_back(shards == 1 ? "model.safetensors"
                                 : checkpoint::PartName{"model", ".safetensors", 1, shards}.sibling(shard));
  if (shards > 1) names_.emplace_back(kIndexName);
  if (!source.config().model.is_null()) names_.emplace_back(kConfigName);
  if (!source.config().generation.is_null()) names_.emplace_back(kGenerationName);
  // A lone file's neighbours are its own only if its config is among them.
  if (is_folder(source.path()) || !source.config().files.empty()) find_companions(source);
  check_folder();
  std::vector<std::string> outputs;
  for (const std::string& name : names_) outputs.push_back(fs::path(folder_) / name);
  inputs.insert(inputs.end(), companions_.begin(), companions_.end());
  files_.emplace(outputs, inputs, true);
}

// The tokenizer, chat templates, processors, remote code, adapters and the licence.
void Destination::find_companions(const model::Model& source) {
  const fs::path folder = folder_of(source);
  std::set<std::string> read;
  for (const std::string& file : source.files()) read.insert(fs::path(file).filename());
  const auto add = [&](const fs::path& file) {
    companions_.push_back(file);
    names_.push_back(file.lexically_relative(folder));
  };
  for (const fs::path& path : contents_of(folder)) {
    const std::string name = path.filename();
    if (name == kConfigName || name == kGenerationName || read.contains(name) ||
        model::is_quantization_file(name) || is_same(path, folder_))
      continue;
    std::vector inside{path};
    if (is_folder(path)) inside.assign(fs::recursive_directory_iterator(path), {});
    std::erase_if(inside, is_folder);
    // sentence-transformers numbers the folders of a model's later modules.
    const bool belongs = name.starts_with("adapter_") || (is_folder(path) && std::isdigit(name[0]) != 0);
    if (belongs || std::ranges::none_of(inside, [](const fs::path& file) { return holds_weights(file); })) {
      std::ranges::for_each(inside, add);
    } else {
      left_out_.push_back(name);
    }
  }
}

// Only an earlier output may be replaced, and only if nothing of it would stay to be read with the new one.
void Destination::check_folder() {
  if (!is_folder(folder_)) return;
  const std::vector<fs::path> present = contents_of(folder_);
  const bool ours =
      std::ranges::any_of(present, [](const fs::path& path) { return path.filename() == kConfigName; }) &&
      model::text_of(model::read_config(present[0]).quantization, "quant_method") == "quixi";
  const std::set<std::string> written(names_.begin(), names_.end());
  for (const fs::path& path : present) {
    const std::string name = path.filename();
    const bool is_read = holds_weights(name) || ends_in_any(name, {".json", ".jinja", ".model"});
    if (ours && !written.contains(name) && is_our_shard_or_index(name)) {
      stale_.push_back(path);
    } else if (written.contains(name) ? !ours : is_read) {
      throw Failure(folder_ + ": it holds " + quote(name) + " of another model; name a new or empty folder");
    }
  }
}

void Destination::finish(const model::Conversion& conversion) {
  size_t next = conversion.files().size();
  const auto write_json = [&](const model::Json& json) { files_->append(next++, json.dump(2) + "\n"); };
  if (!folder_.empty()) {
    const model::Config config = conversion.config();
    if (conversion.files().size() > 1) write_json(shard_index(conversion, names_));
    if (!config.model.is_null()) write_json(model::packed_folder_config(config.model));
    if (!config.generation.is_null()) write_json(config.generation);
  }
  for (const std::string& file : companions_)
    files_->append(next++, checkpoint::as_text(checkpoint::MappedFile(file).bytes()));
  files_->commit();
  for (const std::string& file : stale_) fs::remove(file);
}

}  // namespace qc::cli
