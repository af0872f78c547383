// Quantized schemes that other programs store in safetensors.
#pragma once

#include "model/config.hpp"
#include "model/layer.hpp"

namespace qc::model {

// Every tensor, with those of each quantized layer made into one. A variant that cannot be held exactly is
// refused by name, and so are codes and scales that no importer takes.
std::vector<Entry> imported_entries(const Registry& registry, const checkpoint::Checkpoint& file,
                                    const Config& config);

Entry import_gptq(const Registry& registry, const Layer& layer, const Json& settings);
Entry import_awq(const Registry& registry, const Layer& layer);
Entry import_pack_quantized(const Registry& registry, const Layer& layer, const Json& settings);
Entry import_int_quantized(const Registry& registry, const Layer& layer, const Json& settings);
Entry import_mlx(const Registry& registry, const Layer& layer, const Json& settings);
// `kind` is "nf4" or "fp4", and a layer of that kind has a tensor of this name.
std::string bitsandbytes_state_name(std::string_view kind);
Entry import_bitsandbytes(const Registry& registry, const Layer& layer, std::string_view kind);
Entry import_hqq(const Registry& registry, const Layer& layer);
Entry import_fp8(const Registry& registry, const Layer& layer, const std::string& codes_suffix,
                 const std::string& scale_suffix, const Config& config);
Entry import_nvfp4(const Registry& registry, const Layer& layer);
Entry import_mxfp4(const Registry& registry, const Layer& layer);

// The quant_method in lower case; empty when there are no settings.
std::string checked_method(const Config& config);
// Of a model or one layer. Null stands for MLX's default, and not for the model's.
std::pair<std::string, std::string> mlx_bits_and_group_size(const Json& settings);
// "gptq", "gptq_v2" or another packing's name.
std::string gptq_packing(const Json& settings);

}  // namespace qc::model
