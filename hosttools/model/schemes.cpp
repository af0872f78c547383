#include "model/schemes.hpp"

#include <optional>

#include "model/packed_file.hpp"
#include "model/roles.hpp"

namespace qc::model {
namespace {

// Where FP8's producers put the scale: after a layer's prefix, or after the whole name of stacked experts.
constexpr const char* kLayerScales[] = {"weight_scale_inv", "weight_scale", "scale", "scale_weight",
                                        "qscale_weight"};
constexpr const char* kStackScales[] = {"_scale_inv", "_scale", "_weight_scale"};

// For producers that make an ordinary linear layer of GPT-2's, whose dense weight is [K, N].
Entry turned_as_in_model(const Config& config, Entry entry) {
  entry.transposed = entry.shape.size() == 2 && is_stored_transposed(config.model, entry);
  if (entry.transposed) std::swap(entry.shape[0], entry.shape[1]);
  return entry;
}

// Any layer may have been left dense, so the tensors decide, not the settings' lists.
std::optional<Entry> import_layer(const Registry& registry, const checkpoint::Checkpoint& file,
                                  const checkpoint::Tensor& tensor, const std::string& method,
                                  const Config& config, TensorSet& used) {
  const Json& settings = config.quantization;
  const std::string suffix = tensor.name.substr(tensor.name.rfind('.') + 1);
  if (suffix == "blocks" || suffix.ends_with("_blocks")) {
    const Layer layer(file, tensor, "blocks", used);
    if (!layer.prefix().empty() && layer.has("scales")) return import_mxfp4(registry, layer);
  }
  const Layer layer(file, tensor, suffix, used);
  if (suffix == "qweight") {
    if (method == "gptq") return turned_as_in_model(config, import_gptq(registry, layer, settings));
    if (method == "awq") return import_awq(registry, layer);
    layer.refuse("\"qweight\" may be GPTQ's or AWQ's, and no config.json beside the file says which");
  }
  if (suffix == "W_q") return import_hqq(registry, layer);
  if (suffix == "weight_packed") {
    return layer.has("weight_global_scale") ? import_nvfp4(registry, layer)
                                            : import_pack_quantized(registry, layer, settings);
  }
  if (suffix == "data" && tensor.name != suffix && layer.has("format"))
    return import_state(registry, file, layer, config.model);
  for (const char* kind : {"nf4", "fp4"}) {
    if (suffix == "weight" && layer.has(bitsandbytes_state_name(kind)))
      return turned_as_in_model(config, import_bitsandbytes(registry, layer, kind));
  }
  if (plain_entry(tensor).is_float()) return {};
  if (suffix == "weight" && method == "mlx" && layer.has("scales"))
    return turned_as_in_model(config, import_mlx(registry, layer, settings));
  if (suffix == "weight" && method == "compressed-tensors" && tensor.type->name == "I8")
    return import_int_quantized(registry, layer, settings);
  if (suffix == "weight" && layer.has("weight_scale_2")) return import_nvfp4(registry, layer);
  for (const char* scale : kLayerScales) {
    if (suffix == "weight" && layer.has(scale)) return import_fp8(registry, layer, suffix, scale, config);
  }
  for (const char* scale : kStackScales) {
    if (layer.has(suffix + scale)) return import_fp8(registry, layer, suffix, suffix + scale, config);
  }
  return {};
}

bool is_narrow_float(const Entry& entry) {
  return entry.origin.starts_with('F') &&
         entry.stored->type->block_bytes < 2 * entry.stored->type->block_length;
}

// A tensor that belongs to quantized weights, and that no importer took, would be missing from their values.
void refuse_leftovers(const checkpoint::Checkpoint& file, const Entry& entry, const TensorSet& used) {
  const bool is_layer = entry.name.ends_with(".weight");
  const std::string prefix = entry.name.substr(0, entry.name.size() - (is_layer ? std::strlen("weight") : 0));
  const bool quantized = entry.packed() || is_narrow_float(entry);
  for (const checkpoint::Tensor* other : file.with_prefix(prefix)) {
    const std::string rest = other->name.substr(prefix.size());
    if (other->name == entry.name || used.contains(other) || rest.ends_with("bias") ||
        is_named_as("harmless", other->name) || (!is_layer && rest[0] != '_' && rest[0] != '.'))
      continue;
    // Dense weights have only a quantizer's own names to fear: their module may hold much else.
    if (!quantized && !rest.starts_with("weight_scale") && rest != "weight_zero_point" &&
        rest != "_scale_inv")
      continue;
    throw checkpoint::Error(file.files()[other->file].path(),
                            "tensor " + quote(other->name) + " goes with the " + entry.origin + " weights " +
                                quote(entry.name) + ", in a way that is not supported");
  }
}

void refuse_codes(const checkpoint::Checkpoint& file, const Entry& entry, const std::string& method) {
  if (entry.is_float() || entry.origin == "F64" || entry.origin == "C64" || entry.origin == "BOOL") return;
  // With no scheme and no scale, FP8 numbers are simply the weights.
  if (is_narrow_float(entry) ? entry.is_fp8() && method.empty() : !is_named_as("codes", entry.name)) return;
  throw checkpoint::Error(
      file.files()[entry.file].path(),
      "tensor " + quote(entry.name) + " holds " + entry.origin +
          " codes, but no supported scheme has its scales; `quixi import --help` lists those");
}

}  // namespace

std::vector<Entry> imported_entries(const Registry& registry, const checkpoint::Checkpoint& file,
                                    const Config& config) {
  const std::string method = checked_method(config);
  TensorSet used;
  std::vector<Entry> entries;
  checkpoint::PageRelease pages(file);
  for (const checkpoint::Tensor& tensor : file.tensors()) {
    auto imported = import_layer(registry, file, tensor, method, config, used);
    if (imported) pages.after_reading(tensor.file, tensor.data.size());
    entries.emplace_back(imported ? std::move(*imported) : plain_entry(tensor)).file = tensor.file;
  }
  std::erase_if(entries, [&](const Entry& entry) { return !entry.packed() && used.contains(entry.stored); });
  for (const Entry& entry : entries) {
    if (entry.shape.size() < 2 || entry.elements() == 0) continue;
    if (!entry.packed()) refuse_codes(file, entry, method);
    refuse_leftovers(file, entry, used);
  }
  return entries;
}

}  // namespace qc::model
