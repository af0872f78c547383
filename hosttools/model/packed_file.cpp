#include "model/packed_file.hpp"

#include "model/layer.hpp"
#include "model/metadata.hpp"
#include "model/roles.hpp"
#include "model/writers.hpp"

namespace qc::model {
namespace {

constexpr std::string_view kOurKeys = "quixicore.";
constexpr const char* kVersionKey = "quixicore.version";
constexpr const char* kConfigKey = "quixicore.config";
constexpr const char* kGenerationKey = "quixicore.generation_config";
constexpr std::string_view kWeightsKey = "quixicore.weights.";
constexpr std::string_view kVersion = "1";
constexpr const char* kPermSuffix = ".perm";
constexpr const char* kPlaneInfix = ".plane.";

std::string place_of_key(const checkpoint::Checkpoint& file, std::string_view key) {
  return file.files()[0].path() + ": key " + quote(key);
}

class Description {
 public:
  Description(const checkpoint::Checkpoint& file, const checkpoint::Metadata& key)
      : place_(place_of_key(file, key.key)),
        fields_(parse_object(std::get<std::string_view>(key.value), place_)) {
    const TypeNames known{"format", "shape", "planes", "perm", "transposed"};
    for (const auto& field : fields_.items()) {
      if (std::ranges::find(known, field.key()) == known.end())
        refuse("the field " + quote(field.key()) + " is unknown; a later release may have written it");
    }
  }

  [[nodiscard]] std::string format() const {
    const Json& name = member_of(fields_, "format");
    if (!name.is_string() || text_of(fields_, "format").empty()) refuse("\"format\" must be a name");
    return name;
  }

  [[nodiscard]] Shape shape() const {
    const Json& extents = member_of(fields_, "shape");
    if (!extents.is_array() || extents.size() < 2 || extents.size() > 3 ||
        !std::all_of(extents.begin(), extents.end(), is_extent))
      refuse("\"shape\" must be a list of 2 or 3 positive extents");
    Shape shape = extents;
    if (!checkpoint::stored_bytes(*checkpoint::safetensors_type("F32"), shape))
      refuse("\"shape\" is too large");
    return shape;
  }

  [[nodiscard]] std::vector<std::string> planes() const {
    const Json& names = member_of(fields_, "planes");
    if (names.is_null()) return {};
    if (!names.is_array() || !std::all_of(names.begin(), names.end(), std::mem_fn(&Json::is_string)))
      refuse("\"planes\" must be a list of names");
    return names;
  }

  [[nodiscard]] bool flag(const char* name) const {
    const Json& value = member_of(fields_, name);
    if (!value.is_null() && !value.is_boolean()) refuse(quote(name) + " must be true or false");
    return value == true;
  }

  [[noreturn]] void refuse(const std::string& cause) const { throw checkpoint::Error(place_, cause); }

 private:
  std::string place_;
  Json fields_;
};

std::vector<int32_t> read_permutation(const checkpoint::Tensor& tensor) {
  std::vector<int32_t> perm(element_count(tensor));
  copy_stored(tensor, perm.data(), tensor.data.size());
  std::vector<bool> seen(perm.size());
  for (const int32_t column : perm) {
    if (column < 0 || column >= std::ssize(seen) || seen[column])
      throw Error(QC_INVALID_ARGUMENT, quote(tensor.name) + " is not a permutation of the columns");
    seen[column] = true;
  }
  return perm;
}

// Completes an entry that has its name, format and shape. The tensors' names follow the layer's prefix.
void attach_tensors(const Layer& layer, const checkpoint::Tensor& bytes, const char* perm_suffix,
                    const char* plane_infix, const std::vector<std::string>& plane_names, Entry& entry) {
  const host::WeightShape shape = entry.weight_shape();
  if (bytes.type->name != "U8")
    layer.refuse("packed weights must be U8, not " + std::string(bytes.type->name));
  const auto* perm = entry.permuted ? &layer.take(perm_suffix, {"I32"}, {shape.cols}) : nullptr;
  std::vector<const checkpoint::Tensor*> planes;
  for (const std::string& name : plane_names) {
    planes.push_back(&layer.take(plane_infix + name, {}));
    entry.planes.push_back({name, dtype_of(*planes.back()->type), planes.back()->shape});
    if (entry.planes.back().dtype == 0)
      layer.refuse("the plane " + quote(name) + " has a dtype that none may have");
  }
  entry.blocks = &bytes;
  entry.read_plane = [planes](size_t plane) { return stored_copy(*planes[plane]); };
  entry.read_perm = [perm] { return read_permutation(*perm); };
}

Entry described_entry(const checkpoint::Checkpoint& file, const checkpoint::Tensor& bytes,
                      const Description& description, TensorSet& used) {
  Entry entry{.name = bytes.name,
              .shape = description.shape(),
              .origin = description.format(),
              .transposed = description.flag("transposed"),
              .file = bytes.file,
              .format = description.format(),
              .permuted = description.flag("perm")};
  attach_tensors(Layer(file, bytes, "", used), bytes, kPermSuffix, kPlaneInfix, description.planes(), entry);
  return entry;
}

}  // namespace

bool is_packed_file(const checkpoint::Checkpoint& file) {
  const checkpoint::Value* version = file.find_value(kVersionKey);
  if (version == nullptr) return false;
  if (const auto text = std::get<std::string_view>(*version); text != kVersion) {
    throw checkpoint::Error(file.files()[0].path(),
                            std::string(kVersionKey) + " is " + quote(text) +
                                ", and this release reads only version 1; a later one wrote it");
  }
  return true;
}

Config embedded_config(const checkpoint::Checkpoint& file) {
  const auto parsed = [&](const char* key) {
    const checkpoint::Value* text = file.find_value(key);
    return text == nullptr ? Json()
                           : parse_object(std::get<std::string_view>(*text), place_of_key(file, key));
  };
  return {parsed(kConfigKey), parsed(kGenerationKey)};
}

Entry import_state(const Registry& registry, const checkpoint::Checkpoint& file, const Layer& layer,
                   const Json& config) {
  const checkpoint::Tensor& bytes = layer.take("data", {"U8"});
  const host::FormatInfo format = [&] {
    try {
      return host::format_info(registry, std::string(checkpoint::as_text(layer.take("format", {"U8"}).data)));
    } catch (const Error& error) {
      layer.refuse(error.what());
    }
  }();
  const size_t rank = bytes.shape.size();
  if (rank < 2 || rank > 3 || bytes.shape.back() % format.block_bytes != 0)
    layer.refuse("\"data\" is " + shape_text(bytes.shape) + ", not rows of " + format.name + " blocks");
  Entry entry{.name = layer.prefix().substr(0, layer.prefix().size() - 1),
              .shape = bytes.shape,
              .origin = "state dict",
              .format = format.name,
              .permuted = layer.has("perm")};
  entry.shape[rank - 2] *= format.block_rows;
  entry.shape[rank - 1] = entry.shape[rank - 1] / format.block_bytes * format.block_length;
  entry.transposed = rank == 2 && is_stored_transposed(config, entry);
  if (entry.transposed) std::swap(entry.shape[0], entry.shape[1]);
  constexpr const char* kPlanePrefix = "plane_";
  std::vector<std::string> planes;
  for (const checkpoint::Tensor* plane : file.with_prefix(layer.prefix() + kPlanePrefix))
    planes.push_back(plane->name.substr(layer.prefix().size() + std::strlen(kPlanePrefix)));
  attach_tensors(layer, bytes, "perm", kPlanePrefix, planes, entry);
  return entry;
}

std::vector<Entry> packed_file_entries(const checkpoint::Checkpoint& file) {
  std::map<const checkpoint::Tensor*, Entry> packed;
  TensorSet used;
  for (const checkpoint::Metadata& key : file.metadata()) {
    if (!key.key.starts_with(kWeightsKey)) continue;
    const Description description(file, key);
    const checkpoint::Tensor* bytes = file.find_tensor(key.key.substr(kWeightsKey.size()));
    if (bytes == nullptr) description.refuse("there is no such tensor");
    packed[bytes] = described_entry(file, *bytes, description, used);
  }
  std::vector<Entry> entries;
  for (const checkpoint::Tensor& tensor : file.tensors()) {
    if (const auto found = packed.find(&tensor); found != packed.end()) {
      entries.push_back(std::move(found->second));
    } else if (!used.contains(&tensor)) {
      entries.push_back(plain_entry(tensor));
    }
  }
  return entries;
}

std::vector<checkpoint::Tensor> packed_file_tensors(const host::FormatInfo& format, const Entry& entry) {
  if (entry.shape.size() < 2 || entry.shape.size() > 3 || entry.elements() == 0)
    throw Error(QC_INVALID_SHAPE, "packed weights in safetensors have 2 or 3 axes, and are not empty");
  const host::WeightShape shape = entry.weight_shape();
  Shape bytes{shape.rows / format.block_rows, shape.cols / format.block_length * format.block_bytes};
  if (entry.shape.size() == 3) bytes.insert(bytes.begin(), shape.experts);
  std::vector<checkpoint::Tensor> tensors{{entry.name, safetensors_type_of(QC_U8), bytes, {}}};
  for (const PlaneShape& plane : entry.planes)
    tensors.push_back(
        {entry.name + kPlaneInfix + plane.name, safetensors_type_of(plane.dtype), plane.shape, {}});
  if (entry.permuted)
    tensors.push_back({entry.name + kPermSuffix, safetensors_type_of(QC_I32), {shape.cols}, {}});
  return tensors;
}

TextMetadata carried_metadata(const checkpoint::Checkpoint& source, const Config& config) {
  TextMetadata metadata;
  for (const checkpoint::Metadata& key : source.metadata()) {
    if (key.key.starts_with(kOurKeys) || describes_gguf_file(key.key) || is_tokenizer_array(key)) continue;
    const Json value = json_of(key.value);
    metadata.emplace(key.key, value.is_string() ? value.get<std::string>() : printed(value));
  }
  if (!config.model.is_null()) metadata[kConfigKey] = config.model.dump();
  if (!config.generation.is_null()) metadata[kGenerationKey] = config.generation.dump();
  return metadata;
}

TextMetadata packed_file_metadata(TextMetadata metadata, const std::vector<Entry>& entries) {
  metadata[kVersionKey] = kVersion;
  for (const Entry& entry : entries) {
    if (!entry.packed()) continue;
    Json fields{{"format", entry.format}, {"shape", entry.shape}};
    for (const PlaneShape& plane : entry.planes) fields["planes"].push_back(plane.name);
    if (entry.permuted) fields["perm"] = true;
    if (entry.transposed) fields["transposed"] = true;
    metadata[std::string(kWeightsKey) + entry.name] = fields.dump();
  }
  return metadata;
}

}  // namespace qc::model
