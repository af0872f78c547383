#include "generate/architecture.hpp"

#include <charconv>
#include <cmath>
#include <numbers>

namespace qc::generate {
namespace {

constexpr std::string_view kArchitectures[] = {"llama", "qwen2", "qwen2moe", "qwen3", "qwen3moe"};
constexpr int64_t kLargestSetting = 1 << 24;

class Settings {
 public:
  explicit Settings(const model::Model& model) : model_(model), architecture_(text("general.architecture")) {
    if (architecture_.empty())
      refuse("it has no general.architecture; convert the model to GGUF with llama.cpp");
    if (std::ranges::find(kArchitectures, architecture_) == std::end(kArchitectures)) {
      refuse("the architecture " + checkpoint::quote(architecture_) +
             " is not supported; only llama, qwen2, qwen2moe, qwen3 and qwen3moe are");
    }
  }

  [[nodiscard]] const std::string& architecture() const { return architecture_; }

  // Keys that start with a dot are the architecture's own.
  [[nodiscard]] std::string text(const std::string& key) const {
    const auto* held = std::get_if<std::string_view>(model_.checkpoint().find_value(full(key)));
    return held != nullptr ? std::string(*held) : "";
  }

  // A safetensors file that was made from a GGUF one keeps numbers as text.
  [[nodiscard]] double number(const std::string& key, std::optional<double> fallback = {}) const {
    const checkpoint::Value* value = model_.checkpoint().find_value(full(key));
    if (value == nullptr && fallback) return *fallback;
    if (value == nullptr) refuse("the key " + full(key) + " is missing");
    double result = NAN;
    std::visit(
        [&](const auto& held) {
          using Held = std::decay_t<decltype(held)>;
          if constexpr (std::is_arithmetic_v<Held>) result = static_cast<double>(held);
          if constexpr (std::is_same_v<Held, std::string_view>)
            std::from_chars(held.begin(), held.end(), result);
        },
        *value);
    if (!std::isfinite(result) || result < 0) refuse(full(key) + " must be one number, and not negative");
    return result;
  }

  [[nodiscard]] int64_t count(const std::string& key, int64_t least,
                              std::optional<double> fallback = {}) const {
    const double value = number(key, fallback);
    if (value < static_cast<double>(least) || value > kLargestSetting || value != std::floor(value))
      refuse(full(key) + " must be an integer from " + std::to_string(least) + " to 2^24");
    return static_cast<int64_t>(value);
  }

  [[noreturn]] void refuse(const std::string& cause) const { throw checkpoint::Error(model_.path(), cause); }

 private:
  [[nodiscard]] std::string full(const std::string& key) const {
    return key.starts_with('.') ? architecture_ + key : key;
  }

  const model::Model& model_;
  std::string architecture_;
};

// YaRN leaves alone the pairs that turn 32 times within the original context, slows those that turn once or
// less by the whole factor, and blends the rest.
double yarn_share(int64_t pair, int64_t rotary, double base, double original_context) {
  const auto pair_that_turns = [&](double times) {
    return static_cast<double>(rotary) * std::log(original_context / (times * 2 * std::numbers::pi)) /
           (2 * std::log(base));
  };
  const double first = std::max(std::floor(pair_that_turns(32)), 0.0);
  const double last = std::min(std::ceil(pair_that_turns(1)), static_cast<double>(rotary - 1));
  return std::clamp((static_cast<double>(pair) - first) / std::max(last - first, 1e-3), 0.0, 1.0);
}

// Llama 3.1 stores a divisor for each pair.
std::vector<float> rope_divisors(const model::Model& model, const Settings& settings, int64_t pairs) {
  const model::Entry* entry = model.find("rope_freqs.weight");
  std::vector<float> divisors(pairs, 1);
  if (entry == nullptr) return divisors;
  if (entry->dtype() != QC_F32 || entry->elements() != pairs)
    settings.refuse("rope_freqs.weight must be " + std::to_string(pairs) + " values in F32");
  model::copy_stored(*entry->stored, divisors.data(), pairs * sizeof(float));
  return divisors;
}

}  // namespace

Architecture::Architecture(const model::Model& model) {
  const Settings settings(model);
  name = settings.architecture();
  layers = settings.count(".block_count", 1);
  width = settings.count(".embedding_length", 1);
  context = settings.count(".context_length", 1);
  heads = settings.count(".attention.head_count", 1);
  kv_heads = settings.count(".attention.head_count_kv", 1, heads);
  head_size = settings.count(".attention.key_length", 1, width / heads);
  rotary = settings.count(".rope.dimension_count", 2, head_size);
  experts = settings.count(".expert_count", 0, 0);
  active_experts = experts > 0 ? settings.count(".expert_used_count", 1) : 0;
  end_token = settings.count("tokenizer.ggml.eos_token_id", -1, -1);
  eps = settings.number(".attention.layer_norm_rms_epsilon");
  interleaved_rope = name == "llama";
  renormalizes_experts = name != "qwen2moe";
  if (rotary > head_size || rotary % 2 != 0)
    settings.refuse("rope.dimension_count must be whole pairs within a head");
  const model::Entry* table = model.find("token_embd.weight");
  if (table == nullptr || table->shape.size() != 2)
    settings.refuse("the matrix token_embd.weight is missing");
  vocabulary = table->shape[0];

  const std::string scaling = settings.text(".rope.scaling.type");
  const bool scaled = scaling == "linear" || scaling == "yarn";
  if (!scaled && !scaling.empty() && scaling != "none")
    settings.refuse("the RoPE scaling " + checkpoint::quote(scaling) +
                    " is not supported; only linear and yarn are");
  const double base = settings.number(".rope.freq_base", 10000);
  const double factor = scaled ? settings.number(".rope.scaling.factor") : 1;
  const std::vector<float> divisors = rope_divisors(model, settings, rotary / 2);
  for (int64_t pair = 0; pair < rotary / 2; ++pair) {
    const double slowed =
        scaling == "yarn"
            ? yarn_share(pair, rotary, base, settings.number(".rope.scaling.original_context_length"))
            : 1;
    const double frequency =
        std::pow(base, -2.0 * static_cast<double>(pair) / static_cast<double>(rotary)) / divisors[pair];
    frequencies_.push_back(frequency * (1 - slowed + slowed / factor));
    if (!std::isfinite(frequencies_.back()))
      settings.refuse("the RoPE settings give a frequency that is not finite");
  }
  if (scaling == "yarn" && factor > 1) amplitude_ = 1 + 0.1 * std::log(factor);
}

std::vector<float> Architecture::rope_table(int64_t positions) const {
  std::vector<float> table;
  for (int64_t position = 0; position < positions; ++position) {
    for (const bool sine : {false, true}) {
      for (const double frequency : frequencies_) {
        const double angle = static_cast<double>(position) * frequency;
        table.push_back(static_cast<float>(amplitude_ * (sine ? std::sin(angle) : std::cos(angle))));
      }
    }
  }
  return table;
}

}  // namespace qc::generate
