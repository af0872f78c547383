// The contract's metadata, from the manifests. Only CUDA kernels count, since the backend is "cuda".
#include <yaml-cpp/emitter.h>

#include <set>
#include <utility>

#include "cli/backend.hpp"
#include "cli/catalog.hpp"
#include "cli/table.hpp"

namespace qc::cli {
namespace {

constexpr const char* kFormatGroups[] = {
    "gguf", "mx", "fp8", "fp4", "bitnet", "integer", "checkpoint_schemes", "turboquant"};

// The contract calls nothing "implemented" without a benchmark. The build reads these from bench/baselines.
bool is_benchmarked(const std::string& operation) {
  static const std::set<std::string> timed{
#include "benchmarked_operations.inc"
  };
  return timed.contains(operation);
}

// A JSON object that is built in linear time. Setting a key again keeps its place.
class Entries {
 public:
  Json& operator[](const std::string& key) {
    const auto [place, is_new] = places_.try_emplace(key, items_.size());
    if (is_new) items_.emplace_back(key, Json());
    return items_[place->second].second;
  }

  [[nodiscard]] Json json() const { return Json::object_t(items_.begin(), items_.end()); }

 private:
  std::map<std::string, size_t> places_;
  std::vector<std::pair<std::string, Json>> items_;
};

Json cuda_kernels(const Json& subject) {
  Json kernels = Json::array();
  for (const Json& kernel : member(subject, "kernels")) {
    if (field(kernel, "device") == "cuda") kernels.push_back(kernel);
  }
  return kernels;
}

std::string best_status(const Json& kernels) {
  for (const char* status : {"implemented", "partial", "experimental"}) {
    if (contains(distinct(kernels, "status"), status)) return status;
  }
  return "planned";
}

std::vector<std::string> sorted(std::vector<std::string> words) {
  std::sort(words.begin(), words.end());
  return words;
}

// Where the kernels' code is. A format's kernels are the SDK's, instantiated in the format's folder.
std::vector<std::string> source_folders(const Catalog& catalog, const Json& kernels) {
  std::vector<std::string> folders;
  bool has_sdk = false;
  for (const std::string& plugin : sorted(distinct(kernels, "plugin"))) {
    const bool is_format = !member(catalog.get(QC_PLUGIN, plugin), "formats").empty();
    if (is_format && !std::exchange(has_sdk, true)) folders.emplace_back("plugins/sdk");
    folders.push_back((is_format ? "plugins/formats/" : "plugins/") + plugin);
  }
  return folders;
}

Json operation_entry(const Catalog& catalog, const Json& operation) {
  const Json kernels = cuda_kernels(operation);
  Json entry{{"family", field(operation, "family")}, {"status", best_status(kernels)}};
  if (kernels.empty()) return entry;
  const bool benchmarked = is_benchmarked(field(operation, "name"));
  if (!benchmarked && field(entry, "status") == "implemented") entry["status"] = "partial";
  entry["path"] = source_folders(catalog, kernels).front();
  entry["bindings"]["c"] = "core/include/quixicore/quixicore.h";
  entry["tests"] = "tests/operations";
  if (benchmarked) entry["benchmark"] = "bench";
  const std::string formats = join(sorted(distinct(kernels, "format")));
  entry["notes"] = field(operation, "description") + (formats.empty() ? "" : " Formats are " + formats + ".");
  return entry;
}

Json operation_entries(const Catalog& catalog) {
  Entries entries;
  for (const Json& operation : catalog.all(QC_OPERATION)) {
    Json entry = operation_entry(catalog, operation);
    entries[field(operation, "name")] = entry;
    entry["notes"] = "Another name for " + field(operation, "name") + ".";
    for (const char* others : {"aliases", "contract_keys"}) {
      for (const std::string& name : words_of(member(operation, others))) entries[name] = entry;
    }
  }
  return entries.json();
}

// The manifests cannot say that a family or a group is complete, so neither is ever more than "partial".
Json family_entries(const Catalog& catalog) {
  Entries kernels_by_family;
  for (const char* family : kContractFamilies) kernels_by_family[family];
  for (const Json& operation : catalog.all(QC_OPERATION)) {
    Json& kernels = kernels_by_family[field(operation, "family")];
    for (const Json& kernel : cuda_kernels(operation)) kernels.push_back(kernel);
  }
  const Json families = kernels_by_family.json();
  Entries entries;
  for (const auto& [family, kernels] : families.items())
    entries[family] = {{"status", kernels.empty() ? "planned" : "partial"},
                       {"paths", source_folders(catalog, kernels)}};
  return entries.json();
}

Json format_entries(const Catalog& catalog) {
  const Json formats = catalog.all(QC_FORMAT);
  Entries entries;
  for (const char* group : kFormatGroups) {
    std::vector<std::string> members;
    for (const Json& format : formats) {
      if (field(format, "group") == group && !cuda_kernels(format).empty())
        members.push_back(field(format, "name"));
    }
    entries[group]["status"] = members.empty() ? "planned" : "partial";
    if (!members.empty()) entries[group]["notes"] = join(members) + ".";
  }
  for (const Json& format : formats) {
    const Json kernels = cuda_kernels(format);
    entries[field(format, "name")] = {{"status", kernels.empty() ? "planned" : field(format, "status")},
                                      {"block_size", format.at("block_length")},
                                      {"layouts", Json::array({"canonical", "prepared"})},
                                      {"operations", sorted(distinct(kernels, "operation"))},
                                      {"notes", field(format, "description")}};
  }
  return entries.json();
}

Json identity() {
  return {{"backend", "cuda"},
          {"name", "QuixiCore CUDA"},
          {"repo", "quixicore-cuda/quixicore-cuda"},
          {"umbrella", "QuixiAI/QuixiCore"},
          {"contract", "v0.1"},
          {"status", "active"},
          {"targets", Json::array({"sm80", "sm90"})},
          {"integrations", Json::array({"CUDA"})},
          {"notes",
           "An independent implementation of the QuixiCore contract. It is not QuixiAI's CUDA backend."}};
}

void emit_yaml(YAML::Emitter& out, const Json& value) {
  if (value.is_object()) {
    out << YAML::BeginMap;
    for (const auto& [key, item] : value.items()) {
      out << YAML::Key << key << YAML::Value;
      emit_yaml(out, item);
    }
    out << YAML::EndMap;
  } else if (value.is_array()) {
    if (value.empty()) out << YAML::Flow;
    out << YAML::BeginSeq;
    for (const Json& item : value) emit_yaml(out, item);
    out << YAML::EndSeq;
  } else {
    out << (value.is_string() ? value.get<std::string>() : json_text(value));
  }
}

std::string yaml_text(const Json& document) {
  YAML::Emitter out;
  emit_yaml(out, document);
  return std::string("# Generated from manifests/ by `quixi coverage --write .quixicore`.\n") + out.c_str() +
         "\n";
}

Claims claims_of(const Json& entries) {
  Claims claims;
  for (const auto& [name, entry] : entries.items())
    claims[name] = {field(entry, "status"), field(entry, "family")};
  return claims;
}

}  // namespace

bool has_cuda_kernels(const Catalog& catalog) {
  const Json plugins = catalog.all(QC_PLUGIN);
  return std::any_of(plugins.begin(), plugins.end(),
                     [](const Json& plugin) { return !cuda_kernels(plugin).empty(); });
}

Backend own_backend(const Catalog& catalog) {
  const Json self = identity();
  return {field(self, "backend"),
          field(self, "name"),
          field(self, "repo"),
          "this build's manifests",
          claims_of(family_entries(catalog)),
          claims_of(operation_entries(catalog)),
          claims_of(format_entries(catalog))};
}

std::map<std::string, std::string> own_backend_files(const Catalog& catalog) {
  Json formats{
      {"schema_version", 0.1},
      {"backend", "cuda"},
      {"status_values", Json::array({"implemented", "partial", "experimental", "planned", "unsupported"})}};
  Json kernels = formats;
  formats["formats"] = format_entries(catalog);
  kernels["status_values"].push_back("capability_gated");
  kernels["layout"] = "plugins";
  kernels["families"] = family_entries(catalog);
  kernels["operations"] = operation_entries(catalog);
  kernels["notes"] =
      "Only the entries under operations are claims. A family with any kernel is listed as partial.";
  return {{"backend.yaml", yaml_text(identity())},
          {"kernels.yaml", yaml_text(kernels)},
          {"quant-formats.yaml", yaml_text(formats)}};
}

}  // namespace qc::cli
