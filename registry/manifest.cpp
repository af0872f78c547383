#include "registry/manifest.hpp"

#include <quixicore/plugin.h>

#include <set>

namespace qc::registry {
namespace {

constexpr int64_t kSchemaVersion = 2;
constexpr int64_t kLargestBlock = 1 << 20;
constexpr int64_t kPreparedRowGroup = 64;
constexpr int64_t kNewestArch = 9999;
constexpr std::array kStatuses{"implemented", "partial", "experimental"};
constexpr std::array kGroups{"gguf",      "mx", "fp8", "fp4", "bitnet", "integer", "checkpoint_schemes",
                             "turboquant"};
constexpr std::array kDevices{"cpu", "cuda"};

std::set<int32_t> parse_devices(std::span<const Node> items) {
  std::set<int32_t> types;
  for (const Node& item : items) types.insert(item.choice(kDevices) == 0 ? QC_CPU : QC_CUDA);
  return types;
}

Plane parse_plane(const Node& node) {
  node.allow_keys({"dtype", "shape", "optional", "row_axis", "col_axis", "description"});
  Scope scope(2);
  scope[kPlaneRows].name = "N";
  scope[kPlaneCols].name = "K";
  Plane plane;
  plane.name = node.key;
  plane.description = node.text_at("description");
  plane.dtypes = parse_dtypes(node.at("dtype"));
  plane.shape = parse_shape(node.at("shape"), scope, QC_MAX_RANK - 1);  // experts take one more axis
  for (const Expression& axis : plane.shape) {
    if (axis.presence_used() != 0) node.at("shape").reject("has() has no meaning in a plane's shape");
  }
  plane.optional = node.boolean_or("optional", false);
  const int64_t last_axis = std::ssize(plane.shape) - 1;
  if (const Node* axis = node.find("row_axis")) plane.row_axis = axis->integer(0, last_axis);
  if (const Node* axis = node.find("col_axis")) plane.col_axis = axis->integer(0, last_axis);
  return plane;
}

void parse_example(const Node& node, Format& format) {
  node.allow_keys({"block", "weights"});
  const Node& block = node.at("block");
  for (const char digit : block.text()) {
    if (digit != ' ' && std::isxdigit(static_cast<unsigned char>(digit)) == 0)
      block.reject("write the block's bytes in hexadecimal");
    if (digit != ' ') format.example_block += digit;
  }
  if (std::ssize(format.example_block) != 2 * format.block_bytes)
    block.reject("the block has ", format.example_block.size(), " digits, but block_bytes needs ",
                 2 * format.block_bytes);
  for (const Node& weight : node.at("weights").items()) format.example_weights.push_back(weight.real());
  if (std::ssize(format.example_weights) > format.block_rows * format.block_length)
    node.at("weights").reject("there are more weights than a block has");
  if (!std::ranges::all_of(format.planes, &Plane::optional))
    node.reject("a format that needs a plane cannot have an example");
}

Format parse_format(const Node& node) {
  node.allow_keys({"block_length", "block_bytes", "block_rows", "gguf_type", "group", "status", "description",
                   "layout", "planes", "example"});
  Format format;
  format.name = node.key;
  format.place = node.key_place;
  format.description = node.text_at("description");
  format.layout = node.text_at("layout");
  format.status = kStatuses[node.choice_at("status", kStatuses)];
  format.block_length = node.at("block_length").integer(1, kLargestBlock);
  format.block_bytes = node.at("block_bytes").integer(1, kLargestBlock);
  if (const Node* rows = node.find("block_rows")) {
    format.block_rows = rows->integer(1, kPreparedRowGroup);
    if (kPreparedRowGroup % format.block_rows != 0) {
      rows->reject("block_rows is ", format.block_rows, ", which does not divide ", kPreparedRowGroup);
    }
  }
  if (const Node* type = node.find("gguf_type")) format.gguf_type = type->integer(0, INT32_MAX);
  if (const Node* group = node.find("group")) format.group = kGroups[group->choice(kGroups)];
  for (const Node& plane : node.entries_at("planes")) {
    if (format.planes.size() == kMaxPlanes) plane.reject("a format has at most ", kMaxPlanes, " planes");
    format.planes.push_back(parse_plane(plane));
  }
  if (const Node* example = node.find("example")) parse_example(*example, format);
  return format;
}

void parse_kernel(const Node& node, const std::set<int32_t>& built_without,
                  std::vector<KernelEntry>& kernels) {
  node.allow_keys({"operation", "devices", "format", "name", "min_arch", "max_arch", "when", "priority",
                   "status", "description"});
  KernelEntry kernel;
  kernel.place = node.at("operation").place;
  kernel.operation = node.at("operation").name();
  kernel.name = node.find("name") != nullptr ? node.at("name").name() : "default";
  kernel.description = node.text_at("description");
  kernel.status = kStatuses[node.choice_at("status", kStatuses)];
  if (const Node* format = node.find("format")) kernel.format = format->name();
  if (const Node* arch = node.find("min_arch")) kernel.min_arch = arch->integer(10, kNewestArch);
  if (const Node* arch = node.find("max_arch")) kernel.max_arch = arch->integer(kernel.min_arch, kNewestArch);
  if (const Node* priority = node.find("priority")) kernel.priority = priority->integer();
  if (const Node* when = node.find("when")) {
    kernel.when = when->text();
    kernel.when_place = when->place;
  }
  const std::set<int32_t> devices = parse_devices(node.at("devices").items());
  if (devices.empty()) node.at("devices").reject("give cpu, cuda or both");
  for (const int32_t type : devices) {
    kernel.device_type = type;
    kernel.built = !built_without.contains(type);
    kernels.push_back(kernel);
  }
}

// The build has written the SDK's table beside the author's choice from it.
void parse_sdk_kernels(const Node& root, const std::set<int32_t>& built_without, Manifest& manifest) {
  const Node* taken = root.find("sdk_kernels");
  if (taken == nullptr) return;
  if (root.at("schema_version").integer() < 2) taken->reject("sdk_kernels needs schema_version: 2");
  if (manifest.formats.size() != 1) taken->reject("sdk_kernels is for a plugin of one format");
  if (root.find("sdk_table") == nullptr)
    taken->reject(
        "this is a format's source manifest; use the copy that the build leaves beside the library");
  Names offered;
  for (const Node& row : root.entries_at("sdk_table")) offered.push_back(row.key);
  if (taken->scalar != "all") {
    if (!taken->scalar.empty()) taken->reject("sdk_kernels must be all, or {without: [OPERATION, ...]}");
    taken->allow_keys({"without"});
    for (const Node& name : taken->items_at("without")) {
      if (std::ranges::count(offered, name.name()) == 0)
        name.reject("the SDK has no kernel for ", quote(name.name()), suggest_or_list(name.name(), offered));
      manifest.left_out.push_back(name.name());
    }
  }
  for (const Node& row : root.entries_at("sdk_table")) {
    if (std::ranges::count(manifest.left_out, row.key) != 0) continue;
    for (const int32_t type : parse_devices(row.items())) {
      manifest.kernels.push_back({.operation = row.key,
                                  .name = "default",
                                  .status = kStatuses[0],
                                  .place = taken->place,
                                  .device_type = type,
                                  .built = !built_without.contains(type)});
    }
  }
}

void parse_library(const Node& root, Manifest& manifest) {
  const Node* library = root.find("library");
  if (library == nullptr) {
    for (const char* key : {"formats", "kernels", "interfaces"}) {
      if (const Node* node = root.find(key); node != nullptr && !node->items().empty()) {
        throw ManifestError(node->key_place, cat("a manifest with ", key, " needs the key \"library\""));
      }
    }
    return;
  }
  const std::string& file = library->text();
  if (file.empty() || file.find('\0') != std::string::npos)
    library->reject(quote(file), " is not a file name");
  manifest.library = file[0] == '/' ? file : manifest.path.substr(0, manifest.path.rfind('/') + 1) + file;
  manifest.library_place = library->place;
  manifest.abi = root.at("abi").integer();
  if (manifest.abi < 1 || manifest.abi > QC_PLUGIN_ABI) {
    root.at("abi").reject("the plugin needs ABI ", manifest.abi, ", but this QuixiCore speaks ABI ",
                          QC_PLUGIN_ABI, "; rebuild the plugin or upgrade QuixiCore");
  }
}

}  // namespace

void parse_manifest(std::string_view source, Manifest& manifest) {
  const Node root = parse_yaml(source);
  if (const Node* name = root.find("name")) manifest.name = name->name();
  // Before the keys, which a later schema may have changed.
  if (const Node* version = root.find("schema_version");
      version != nullptr && (version->integer() < 1 || version->integer() > kSchemaVersion)) {
    version->reject("schema_version is ", version->scalar, ", but this QuixiCore reads 1 to ",
                    kSchemaVersion);
  }
  root.allow_keys({"schema_version", "name", "version", "description", "family", "library", "abi",
                   "built_without", "formats", "sdk_kernels", "sdk_table", "kernels", "operations",
                   "interfaces"});
  for (const char* key : {"schema_version", "name"}) static_cast<void>(root.at(key));
  manifest.version = root.text_at("version");
  manifest.description = root.text_at("description");
  manifest.family = root.at("family").name();
  parse_library(root, manifest);
  manifest.interfaces = root.names_at("interfaces");

  std::set<std::string> format_names;
  for (const Node& node : root.entries_at("formats")) {
    if (!format_names.insert(lowercase(node.key)).second) {
      throw ManifestError(node.key_place,
                          cat("the format ", node.key, " is repeated; case makes no difference"));
    }
    manifest.formats.push_back(parse_format(node));
  }
  const std::set<int32_t> built_without = parse_devices(root.items_at("built_without"));
  parse_sdk_kernels(root, built_without, manifest);
  for (const Node& node : root.items_at("kernels")) parse_kernel(node, built_without, manifest.kernels);
  for (const Node& node : root.entries_at("operations")) {
    manifest.operations.push_back(parse_operation(node, manifest.family));
  }
}

}  // namespace qc::registry
