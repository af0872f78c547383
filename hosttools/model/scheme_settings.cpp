// Checks a checkpoint's quantization settings: each is read, is harmless or is refused.
#include "model/schemes.hpp"

namespace qc::model {
namespace {

class SettingsCheck {
 public:
  explicit SettingsCheck(const Config& config)
      : file_(config.quantization_file), settings_(config.quantization) {}

  // Returns the method.
  [[nodiscard]] std::string run() const {
    if (settings_.is_null()) return "";
    std::string method = lowercase(text_of(settings_, "quant_method"));
    if (method.empty()) {
      throw checkpoint::Error(file_, "the quantization settings " + printable(settings_.dump()) +
                                         " name no quant_method, so their scheme is unknown");
    }
    if (method != "quixi")
      allow("quant_method", method,
            {"gptq", "awq", "compressed-tensors", "hqq", "fp8", "modelopt", "mxfp4", "bitsandbytes", "mlx"});
    if (method == "gptq") {
      allow_if_given("GPTQ with bits", settings_, "bits", {"2", "3", "4", "8"});
      allow("GPTQ with the format", gptq_packing(settings_), {"gptq", "gptq_v2"});
    } else if (method == "awq") {
      for (const char* key : {"bits", "w_bit"}) allow_if_given("AWQ with bits", settings_, key, {"4"});
      for (const char* key : {"version", "format", "checkpoint_format"})
        allow_if_given("AWQ with the version", settings_, key, {"gemm"});
    } else if (method == "modelopt") {
      allow_if_given("ModelOpt with quant_algo", settings_, "quant_algo",
                     {"nvfp4", "fp8", "fp8_per_channel_per_token"});
    } else if (method == "compressed-tensors") {
      check_compressed_tensors();
    } else if (method == "fp8") {
      allow_if_given("FP8 with the fmt", settings_, "fmt", {"e4m3", "float8_e4m3fn"});
    } else if (method == "bitsandbytes") {
      for (const char* key : {"load_in_8bit", "_load_in_8bit"})
        allow_if_given("bitsandbytes with load_in_8bit", settings_, key, {"false"});
    } else if (method == "mlx") {
      check_mlx();
      return method;
    }
    refuse_unknown_keys(method, settings_);
    return method;
  }

 private:
  void allow(const std::string& what, const std::string& value, TypeNames known) const {
    if (std::ranges::find(known, lowercase(value)) != known.end()) return;
    const std::string choices = join(Names(known.begin(), known.end()));
    throw checkpoint::Error(file_, what + " " + quote(value) + " is not supported; only " + choices +
                                       (known.size() == 1 ? " is" : " are"));
  }

  void allow_if_given(const std::string& what, const Json& object, const char* key, TypeNames known) const {
    if (!member_of(object, key).is_null()) allow(what, text_of(object, key), known);
  }

  static bool is_known(const Json& scheme, const std::string& key) {
    const Json& like = member_of(scheme, "like");
    return matches_any(scheme.at("read"), key) || matches_any(scheme.at("harmless"), key) ||
           (like.is_string() && is_known(model_data("schemes").at(like.get<std::string>()), key));
  }

  void refuse_unknown_keys(const std::string& method, const Json& settings) const {
    const Json& schemes = model_data("schemes");
    for (const auto& [key, value] : settings.items()) {
      const bool unset = value.empty() || value == false;
      if (unset || is_known(schemes.at("any"), key) || is_known(schemes.at(method), key)) continue;
      throw checkpoint::Error(file_, method + " with the setting " + quote(key) + " (" +
                                         printable(value.dump()) + ") is not supported");
    }
  }

  // A key with an object is a layer's name, with settings of its own. True stands for the model's.
  void check_mlx() const {
    const auto check = [&](const Json& settings) {
      allow_if_given("MLX with the mode", settings, "mode", {"affine"});
      const auto [bits, group_size] = mlx_bits_and_group_size(settings);
      allow("MLX with bits", bits, {"2", "3", "4", "5", "6", "8"});
      allow("MLX with the group size", group_size, {"32", "64", "128"});
      refuse_unknown_keys("mlx", settings);
    };
    Json common = settings_;
    for (const auto& [key, value] : settings_.items()) {
      if (value.is_object()) check(value);
      if (value.is_object() || (value == true && key.find('.') != std::string::npos)) common.erase(key);
    }
    check(common);
  }

  void check_compressed_tensors() const {
    const auto check_format = [&](const Json& object) {
      allow_if_given("compressed-tensors with the format", object, "format",
                     {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized",
                      "nvfp4-pack-quantized", "mixed-precision", "dense"});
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
            text_of(weights, "type") + text_of(weights, "num_bits"),
            {"int2", "int3", "int4", "int8", "float4", "float8"});
    }
  }

  const std::string& file_;
  const Json& settings_;
};

}  // namespace

std::string checked_method(const Config& config) { return SettingsCheck(config).run(); }

std::pair<std::string, std::string> mlx_bits_and_group_size(const Json& settings) {
  const auto given_or = [&](const char* key, const char* otherwise) {
    return member_of(settings, key).is_null() ? otherwise : text_of(settings, key);
  };
  return {given_or("bits", "4"), given_or("group_size", "64")};
}

std::string gptq_packing(const Json& settings) {
  if (member_of(settings, "is_marlin_format") == true) return "marlin";
  for (const char* key : {"checkpoint_format", "format"}) {
    if (!member_of(settings, key).is_null()) return lowercase(text_of(settings, key));
  }
  return "gptq";
}

}  // namespace qc::model
