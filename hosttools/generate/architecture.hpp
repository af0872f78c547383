// A model's sizes, from its GGUF metadata.
#pragma once

#include <quixicore/checkpoint.hpp>

#include <climits>
#include <nlohmann/json.hpp>
#include <set>

#include "support/names.hpp"

namespace qc::generate {

[[noreturn]] inline void refuse(const Checkpoint& checkpoint, const std::string& cause) {
  throw Error(QC_INVALID_ARGUMENT, printable(checkpoint.files().front(), PATH_MAX) + ": " + cause);
}

// A checkpoint's QC_ARCHITECTURE.
struct Description {
  [[nodiscard]] bool has(const char* trait) const { return contains(json.at("traits"), trait); }
  [[nodiscard]] double number(const char* key) const { return json.at("settings").at(key); }
  [[nodiscard]] int64_t count(const char* key) const { return json.at("settings").value(key, int64_t{0}); }

  nlohmann::json json;
};

struct Architecture {
  // Refuses an architecture that this host does not run.
  explicit Architecture(const Checkpoint& checkpoint);

  // Cosines and then sines, [positions, rotary].
  [[nodiscard]] std::vector<float> rope_table(int64_t positions) const;

  Description described;
  int64_t layers, width, vocabulary, context;
  int64_t heads, kv_heads, head_size, rotary;
  int64_t experts, active_experts;
  double eps = 0;
  std::set<int64_t> end_tokens;
};

}  // namespace qc::generate
