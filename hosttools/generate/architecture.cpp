#include "generate/architecture.hpp"

#include <cmath>

namespace qc::generate {

Architecture::Architecture(const Checkpoint& checkpoint)
    : described{nlohmann::json::parse(checkpoint.settings(QC_ARCHITECTURE))},
      layers(described.count("block_count")),
      width(described.count("embedding_length")),
      vocabulary(described.count("vocab_size")),
      context(described.count("context_length")),
      heads(described.count("attention.head_count")),
      kv_heads(described.count("attention.head_count_kv")),
      head_size(described.count("attention.key_length")),
      rotary(described.count("rope.dimension_count")),
      experts(described.count("expert_count")),
      active_experts(described.count("expert_used_count")) {
  if (!described.has("generate")) {
    Names supported;
    for (const auto& known : described.json.at("known").items()) {
      if (contains(known.value(), "generate")) supported.push_back(known.key());
    }
    refuse(checkpoint, "the architecture " + quote(described.json.at("name").get<std::string>()) +
                           " is not supported; only " + join(supported) +
                           " are. The Python package's load_model opens it");
  }
  eps = described.number("attention.layer_norm_rms_epsilon");
  auto generation = nlohmann::json::parse(checkpoint.settings(QC_GENERATION_CONFIG));
  for (const nlohmann::json& id : generation["eos_token_id"]) {
    if (id.is_number_integer()) end_tokens.insert(id.get<int64_t>());
  }
}

std::vector<float> Architecture::rope_table(int64_t positions) const {
  const nlohmann::json& rope = described.json.at("rope");
  const double amplitude = rope.at("amplitude");
  std::vector<double> frequencies;
  for (const double divisor : rope.at("divisors")) {
    const double exponent = -2.0 * static_cast<double>(frequencies.size()) / static_cast<double>(rotary);
    frequencies.push_back(std::pow(described.number("rope.freq_base"), exponent) / divisor);
  }
  std::vector<float> table;
  for (int64_t position = 0; position < positions; ++position) {
    for (const bool sine : {false, true}) {
      for (const double frequency : frequencies) {
        const double angle = static_cast<double>(position) * frequency;
        table.push_back(static_cast<float>(amplitude * (sine ? std::sin(angle) : std::cos(angle))));
      }
    }
  }
  return table;
}

}  // namespace qc::generate
