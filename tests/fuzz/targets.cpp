#include "targets.hpp"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "model/conversion.hpp"
#include "registry/index.hpp"

namespace qc::fuzz {
namespace {

namespace fs = std::filesystem;

checkpoint::Source source_of(std::string_view input) { return {"input", std::as_bytes(std::span(input))}; }

void visit_value(const checkpoint::Value& value) {
  if (const auto* array = std::get_if<checkpoint::Array>(&value)) array->for_each(visit_value);
}

// Reads both ends of each tensor, so that the sanitizer sees one that passes the input's.
void visit_all(const checkpoint::Header& header) {
  for (const checkpoint::Metadata& entry : header.metadata) visit_value(entry.value);
  for (const checkpoint::Tensor& tensor : header.tensors) {
    [[maybe_unused]] const volatile std::byte ends =
        tensor.data.empty() ? std::byte{} : tensor.data.front() ^ tensor.data.back();
  }
}

template <class Refusal>
void unless_refused(const auto& work) {
  try {
    work();
  } catch (const Refusal&) {
    return;
  }
}

class ModelFolder {
 public:
  ModelFolder() : path_(fs::temp_directory_path() / ("quixi-fuzz-" + std::to_string(getpid()))) {
    fs::create_directory(path_);
  }
  ~ModelFolder() { fs::remove_all(path_); }
  ModelFolder(const ModelFolder&) = delete;
  ModelFolder& operator=(const ModelFolder&) = delete;

  std::string write(const char* name, std::string_view content) const {
    std::ofstream(path_ / name, std::ios::binary) << content;
    return path_ / name;
  }

 private:
  fs::path path_;
};

// What is written must open again, with as many tensors.
void convert(const Registry& registry, const model::Model& source, const model::Recipe& recipe,
             const ModelFolder& folder) {
  std::string output;
  size_t steps = 0;
  unless_refused<Error>([&] {
    unless_refused<checkpoint::Error>([&] {
      model::Conversion conversion(
          registry, source, recipe,
          {source.checkpoint().container(), nullptr, true, false, [](const std::string&) { return cpu; }});
      conversion.plan([](const model::Step&) {});
      steps = conversion.steps().size();
      std::string file = conversion.files()[0].layout.header;
      file.resize(conversion.files()[0].layout.bytes);
      for (const model::Step& step : conversion.steps()) {
        static_cast<void>(conversion.run(step, [&](size_t /*file*/, uint64_t offset, std::string_view bytes) {
          std::ranges::copy(bytes, file.data() + offset);
        }));
      }
      output = std::move(file);
    });
  });
  if (!output.empty() && model::Model(registry, folder.write("output", output)).entries().size() != steps)
    throw std::logic_error("the output has other tensors than were written");
}

}  // namespace

void gguf(std::string_view input) {
  unless_refused<checkpoint::Error>([&] { visit_all(checkpoint::parse_gguf(source_of(input))); });
}

void safetensors(std::string_view input) {
  unless_refused<checkpoint::Error>([&] { visit_all(checkpoint::parse_safetensors(source_of(input))); });
}

void index(std::string_view input) {
  unless_refused<checkpoint::Error>(
      [&] { checkpoint::parse_shard_index(source_of(input), [](const checkpoint::IndexEntry&) {}); });
}

void manifest(std::string_view input) {
  unless_refused<registry::ManifestError>([&] {
    registry::Discovery found;
    registry::Manifest& plugin = found.manifests.emplace_back();
    plugin.path = "input.yaml";
    registry::parse_manifest(input, plugin);
    const registry::Index resolved(std::move(found));
  });
}

void model(std::string_view input) {
  static const Registry registry;
  static const model::Recipe recipes[] = {{registry, model::kKeep, {}, ""},
                                          {registry, "q4_0", {{"*a*", "f16"}}, ""}};
  static const ModelFolder folder;
  const size_t end = std::min(input.find('\0'), input.size());
  folder.write("config.json", input.substr(0, end));
  const std::string path = folder.write("input", input.substr(std::min(end + 1, input.size())));
  std::optional<model::Model> source;
  unless_refused<checkpoint::Error>([&] { source.emplace(registry, path); });
  for (const model::Recipe& recipe : recipes) {
    if (source) convert(registry, *source, recipe, folder);
  }
}

}  // namespace qc::fuzz
