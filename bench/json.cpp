// The contract's run.json and results.jsonl.
#include "results.hpp"

#include <nlohmann/json.hpp>

#include <sys/utsname.h>

#include <set>

namespace qc::bench {
namespace {

using Json = nlohmann::ordered_json;

constexpr int schema = 1;

// A name from the command line may not be UTF-8.
std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string operating_system() {
  utsname system{};
  return uname(&system) == 0 ? std::string(system.sysname) + ' ' + system.release : "unknown";
}

std::string cuda_version(int32_t number) {
  return std::to_string(number / 1000) + '.' + std::to_string(number % 1000 / 10);
}

Json describe(const Run& run) {
  std::set<std::string> kernels;
  std::set<std::string> formats;
  for (const Row& row : run.rows) {
    kernels.insert(row.kernel);
    formats.insert(row.format);
  }
  Json json{{"schema", schema},
            {"backend", "cuda"},
            {"repo", "quixicore-cuda/quixicore-cuda"},
            {"contract", "v0.1"},
            {"git", git_revision()},
            {"timestamp", run.timestamp},
            {"warmup", run.sampling.warmup},
            {"iters", run.sampling.iters},
            {"os", operating_system()},
            {"arch", run.arch},
            {"device", run.device},
            {"preset", run.preset},
            {"kernels", kernels},
            {"formats", formats},
            {"wall_s", run.wall_seconds},
            {"compiler", QUIXICORE_COMPILER},
            {"build_type", QUIXICORE_BUILD_TYPE}};
  if (run.on_gpu) {
    json["driver"] = cuda_version(run.driver_version);
    json["runtime"] = cuda_version(run.runtime_version);
  }
  return json;
}

void add_measurements(const Row& row, Json& json) {
  const host::Timing& timing = row.timing;
  json["target_ms"] = timing.median_ms;
  json["target_p20_ms"] = timing.p20_ms;
  json["target_p80_ms"] = timing.p80_ms;
  json["target_cv"] = timing.cv;
  json["batch"] = timing.batch;
  for (const auto& [key, amount] : {std::pair{"gbps", row.bytes}, std::pair{"weight_gbps", row.weight_bytes},
                                    std::pair{"gflops", row.flops}}) {
    if (amount > 0) json[key] = amount / timing.median_ms / 1e6;
  }
  for (const auto& [name, baseline] : row.baselines) {
    json["baselines"][name] = {
        {"ms", baseline.median_ms},  {"speedup", baseline.median_ms / timing.median_ms},
        {"p20_ms", baseline.p20_ms}, {"p80_ms", baseline.p80_ms},
        {"cv", baseline.cv},         {"batch", baseline.batch}};
  }
}

Json describe(const Row& row) {
  Json shape = Json::object();
  if (row.tokens) shape["M"] = *row.tokens;
  if (row.shape.experts > 1) shape["E"] = row.shape.experts;
  shape["N"] = row.shape.rows;
  shape["K"] = row.shape.cols;
  const char* separator = row.chosen.empty() || row.asked.empty() ? "" : " ";
  const std::string variant = row.chosen + separator + row.asked;
  const char* not_ok = row.status == Status::skip ? "skip" : "fail";
  Json json{{"schema", schema},
            {"kernel", row.kernel},
            {"variant", variant.empty() ? "default" : variant},
            {"shape", shape},
            {"dtype", row.dtype},
            {"format", row.format},
            {"status", row.status == Status::ok ? "ok" : not_ok}};
  if (!row.notes.empty()) json[row.status == Status::skip ? "skip_reason" : "notes"] = row.notes;
  if (row.status != Status::skip) json["check_passed"] = row.status == Status::ok;
  if (row.error) {
    json["max_abs_err"] = row.error->max_absolute;
    json["max_rel_err"] = row.error->relative;
  }
  if (row.quantization_error) json["quantization_error"] = *row.quantization_error;
  if (row.status == Status::ok) add_measurements(row, json);
  return json;
}

}  // namespace

std::string chosen_variant(const Plan& plan) {
  const Json described = Json::parse(plan.describe());
  for (const char* key : {"variant", "kernel"}) {
    const auto found = described.find(key);
    if (found != described.end() && found->is_string() && !found->get<std::string>().empty()) return *found;
  }
  return {};
}

std::string run_json(const Run& run) { return dump(describe(run), 2); }

std::string results_jsonl(const Run& run) {
  std::string lines;
  for (const Row& row : run.rows) lines += dump(describe(row), -1);
  return lines;
}

std::string combined_json(const Run& run) {
  Json results = Json::array();
  for (const Row& row : run.rows) results.push_back(describe(row));
  return dump({{"run", describe(run)}, {"results", results}}, 2);
}

}  // namespace qc::bench
