#include "common/records.hpp"

#include "common/gpu_info.hpp"

#include <nlohmann/json.hpp>

#include <sys/utsname.h>

#include <array>
#include <fstream>

namespace qc::host {
namespace {

using Json = nlohmann::ordered_json;

constexpr int schema = 1;

// A name from the command line may not be UTF-8.
std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

utsname this_system() {
  utsname system{};
  uname(&system);
  return system;
}

std::string cpu_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return "CPU " + line.substr(colon + 2);
  }
  return "CPU";
}

std::string cuda_version(int32_t number) { return cat(number / 1000, ".", number % 1000 / 10); }

void add_measurements(const Measurement& row, Json& json) {
  const Timing& timing = row.timing;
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

}  // namespace

std::string utc(std::time_t time, const char* pattern) {
  std::tm fields{};
  gmtime_r(&time, &fields);
  std::array<char, 64> text{};
  return {text.data(), std::strftime(text.data(), text.size(), pattern, &fields)};
}

Run::Run(const Registry& registry, Device where, std::time_t start)
    : timestamp(utc(start, "%Y-%m-%dT%H:%M:%SZ")),
      device(cpu_name()),
      arch(this_system().machine),
      on_gpu(where.type == QC_CUDA) {
  if (!on_gpu) return;
  const qc_gpu_info info = gpu_info(registry, where);
  int32_t driver = 0;
  int32_t runtime = 0;
  check(registry.runtime().versions(&driver, &runtime));
  device = info.name;
  arch = cat("sm", info.arch);
  more = {{"driver", cuda_version(driver)}, {"runtime", cuda_version(runtime)}};
}

std::string run_json(const Run& run) {
  Json json{{"schema", schema},
            {"backend", "cuda"},
            {"repo", "quixicore-cuda/quixicore-cuda"},
            {"contract", "v0.1"},
            {"git", run.git},
            {"timestamp", run.timestamp},
            {"warmup", run.sampling.warmup},
            {"iters", run.sampling.iters},
            {"os", cat(this_system().sysname, " ", this_system().release)},
            {"arch", run.arch},
            {"device", run.device},
            {"kernels", run.kernels},
            {"formats", run.formats},
            {"wall_s", run.wall_seconds}};
  for (const auto& [key, value] : run.more) json[key] = value;
  return dump(json, 2);
}

std::string result_json(const Measurement& row, const std::string& variant, const Extents& shape) {
  const char* not_ok = row.status == Status::skip ? "skip" : "fail";
  Json json{{"schema", schema},
            {"kernel", row.kernel},
            {"variant", variant.empty() ? "default" : variant},
            {"shape", Json::object()},
            {"dtype", row.dtype},
            {"status", row.status == Status::ok ? "ok" : not_ok}};
  for (const auto& [axis, extent] : shape) json["shape"][axis] = extent;
  if (!row.format.empty()) json["format"] = row.format;
  if (!row.peer.empty()) json["peer"] = row.peer;
  if (!row.notes.empty()) json[row.status == Status::skip ? "skip_reason" : "notes"] = row.notes;
  if (row.status != Status::skip) json["check_passed"] = row.status == Status::ok;
  if (row.error) {
    json["max_abs_err"] = row.error->max_absolute;
    json["max_rel_err"] = row.error->relative;
  }
  if (row.quantization_error) json["quantization_error"] = *row.quantization_error;
  if (row.status == Status::ok) add_measurements(row, json);
  return dump(json, -1);
}

std::string chosen_variant(const Plan& plan) {
  const Json described = Json::parse(plan.describe());
  for (const char* key : {"variant", "kernel"}) {
    const auto found = described.find(key);
    if (found != described.end() && found->is_string() && !found->get<std::string>().empty()) return *found;
  }
  return {};
}

}  // namespace qc::host
