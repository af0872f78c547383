#include "model/schemes.hpp"

#include <optional>

namespace qc::model {
namespace {

std::string in_lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

class SettingsCheck {
 public:
  explicit SettingsCheck(const Config& config)
      : file_(config.quantization_file), settings_(config.quantization) {}

  // Returns the method.
  [[nodiscard]] std::string run() const {
    if (settings_.is_null()) return "";
    std::string method = in_lower_case(text_of(settings_, "quant_method"));
    allow("quant_method", method, {"gptq", "awq", "compressed-tensors", "hqq", "fp8", "modelopt", "mxfp4"});
    if (method == "gptq") {
      allow_if_given("GPTQ with bits", settings_, "bits", {"4"});
      allow("GPTQ with the format", gptq_packing(settings_), {"gptq", "gptq_v2"});
    } else if (method == "awq") {
      for (const char* key : {"bits", "w_bit"}) allow_if_given("AWQ with bits", settings_, key, {"4"});
      for (const char* key : {"version", "format"})
        allow_if_given("AWQ with the version", settings_, key, {"gemm"});
    } else if (method == "modelopt") {
      allow_if_given("ModelOpt with quant_algo", settings_, "quant_algo",
                     {"nvfp4", "fp8", "fp8_per_channel_per_token"});
    } else if (method == "compressed-tensors") {
      check_compressed_tensors();
    }
    return method;
  }

 private:
  void allow(const std::string& what, const std::string& value, TypeNames known) const {
    if (std::ranges::find(known, in_lower_case(value)) != known.end()) return;
    std::string choices;
    for (const std::string_view word : known) choices += (choices.empty() ? "" : ", ") + std::string(word);
    throw checkpoint::Error(file_, what + " " + checkpoint::quote(value) + " is not supported; only " +
                                       choices + (known.size() == 1 ? " is" : " are"));
  }

  void allow_if_given(const std::string& what, const Json& object, const char* key, TypeNames known) const {
    if (!member_of(object, key).is_null()) allow(what, text_of(object, key), known);
  }

  void check_compressed_tensors() const {
    const auto check_format = [&](const Json& object) {
      allow_if_given("compressed-tensors with the format", object, "format",
                     {"pack-quantized", "float-quantized", "naive-quantized", "nvfp4-pack-quantized",
                      "mixed-precision", "dense"});
    };
    check_format(settings_);
    allow_if_given("compressed-tensors with the sparsity", member_of(settings_, "sparsity_config"), "format",
                   {"dense"});
    if (!member_of(settings_, "transform_config").empty())
      throw checkpoint::Error(file_, "compressed-tensors with a transform_config is not supported");
    for (const Json& group : member_of(settings_, "config_groups")) {
      check_format(group);
      const Json& weights = member_of(group, "weights");
      if (weights.is_null()) continue;
      allow("compressed-tensors with weights of the type",
            text_of(weights, "type") + text_of(weights, "num_bits"), {"int4", "float4", "float8"});
    }
  }

  const std::string& file_;
  const Json& settings_;
};

// Any layer may have been left dense, so the tensors decide, not the settings' lists.
std::optional<Entry> import_layer(const Registry& registry, const checkpoint::Checkpoint& file,
                                  const checkpoint::Tensor& tensor, const std::string& method,
                                  const Json& settings, TensorSet& used) {
  const std::string suffix = tensor.name.substr(tensor.name.rfind('.') + 1);
  if (suffix == "blocks" || suffix.ends_with("_blocks")) {
    const Layer layer(file, tensor, "blocks", used);
    if (!layer.prefix().empty() && layer.has("scales")) return import_mxfp4(registry, layer);
  }
  const Layer layer(file, tensor, suffix, used);
  if (suffix == "qweight") {
    if (method == "gptq") return import_gptq(registry, layer, settings);
    if (method == "awq") return import_awq(registry, layer);
    layer.refuse("\"qweight\" may be GPTQ's or AWQ's, and no config.json beside the file says which");
  }
  if (suffix == "W_q") return import_hqq(registry, layer);
  if (suffix == "weight_packed") {
    return layer.has("weight_global_scale") ? import_nvfp4(registry, layer)
                                            : import_pack_quantized(registry, layer, settings);
  }
  if (suffix != "weight") return {};
  if (layer.has("weight_scale_2")) return import_nvfp4(registry, layer);
  const bool scaled = layer.has("weight_scale") || layer.has("weight_scale_inv");
  if (scaled && !plain_entry(tensor).is_float()) return import_fp8(registry, layer, settings);
  return {};
}

}  // namespace

std::string gptq_packing(const Json& settings) {
  if (member_of(settings, "is_marlin_format") == true) return "marlin";
  for (const char* key : {"checkpoint_format", "format"}) {
    if (!member_of(settings, key).is_null()) return in_lower_case(text_of(settings, key));
  }
  return "gptq";
}

std::vector<Entry> imported_entries(const Registry& registry, const checkpoint::Checkpoint& file,
                                    const Config& config) {
  const std::string method = SettingsCheck(config).run();
  TensorSet used;
  std::vector<Entry> entries;
  for (const checkpoint::Tensor& tensor : file.tensors()) {
    auto imported = import_layer(registry, file, tensor, method, config.quantization, used);
    if (imported) file.files()[tensor.file].release_pages();
    entries.push_back(imported ? std::move(*imported) : plain_entry(tensor));
  }
  std::erase_if(entries, [&](const Entry& entry) { return !entry.packed() && used.contains(entry.stored); });
  return entries;
}

}  // namespace qc::model
