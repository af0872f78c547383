#include <iostream>

#include "cli/child.hpp"
#include "cli/device.hpp"
#include "cli/table.hpp"

namespace qc::cli {
namespace {

constexpr unsigned kLoadSeconds = 20;
constexpr unsigned kDriverSeconds = 60;  // A cold driver with many GPUs is slow to start.

Json cuda_version(int32_t number) {
  if (number == 0) return nullptr;
  return std::to_string(number / 1000) + "." + std::to_string(number % 1000 / 10);
}

Json cuda_facts(const Catalog& catalog) {
  int32_t driver = 0;
  int32_t runtime = 0;
  const void* table = nullptr;
  if (qc_interface(catalog.registry().get(), QC_RUNTIME_INTERFACE, &table) == QC_OK) {
    static_cast<const qc_runtime*>(table)->versions(&driver, &runtime);
  }
  const Gpus gpus = find_gpus(catalog);
  Json facts{{"driver", cuda_version(driver)}, {"runtime", cuda_version(runtime)}, {"gpus", Json::array()}};
  for (const qc_gpu_info& gpu : gpus.devices) {
    facts["gpus"].push_back({{"name", std::string(gpu.name)},
                             {"arch", gpu.arch},
                             {"multiprocessors", gpu.multiprocessors},
                             {"memory_bytes", gpu.memory_bytes}});
  }
  if (gpus.devices.empty()) {
    facts["why_no_gpu"] = gpus.why_none;
    facts["remedy"] = table == nullptr
                          ? "to use a GPU, install a CUDA toolkit (12.3 or later) and build again"
                          : "to use a GPU, install an NVIDIA driver that supports CUDA " +
                                field(facts, "runtime") + ", and check CUDA_VISIBLE_DEVICES";
  }
  return facts;
}

Json examine_cuda(const Catalog& catalog) {
  const ChildResult result = run_in_child([&] { return json_text(cuda_facts(catalog)); }, kDriverSeconds);
  if (result.end == ChildResult::kReturned) return Json::parse(result.text);
  return {{"driver", nullptr},
          {"runtime", nullptr},
          {"gpus", Json::array()},
          {"why_no_gpu", "asking for GPUs: " + result.text},
          {"remedy", "check the driver with nvidia-smi"}};
}

Json examine_plugin(const Catalog& catalog, const Json& plugin, Json& problems) {
  const std::string name = field(plugin, "name");
  Json entry{{"name", name}, {"version", field(plugin, "version")}, {"manifest", field(plugin, "manifest")}};
  if (member(plugin, "library").is_null()) {
    entry["state"] = "declarations";
    return entry;
  }
  const auto load = [&] {
    catalog.registry().load(name.c_str());
    return std::string();
  };
  const ChildResult result = run_in_child(load, kLoadSeconds);
  entry["state"] = result.end == ChildResult::kReturned ? "ok" : "failed";
  if (result.end != ChildResult::kReturned) {
    const bool died = result.end == ChildResult::kDied;
    problems.push_back(
        {{"kind", "failed"},
         {"file", field(plugin, "manifest")},
         {"plugin", name},
         {"message", died ? "loading " + field(plugin, "library") + " " + result.text : result.text},
         {"remedy", "rebuild or reinstall the plugin for QuixiCore " + std::string(qc_version()) +
                        ", or remove " + field(plugin, "manifest")}});
  }
  return entry;
}

Json examine(const Catalog& catalog) {
  const Json discovery = catalog.discovery();
  Json problems = discovery.at("problems");
  Json plugins = Json::array();
  for (const Json& plugin : catalog.all(QC_PLUGIN))
    plugins.push_back(examine_plugin(catalog, plugin, problems));
  if (plugins.empty()) {
    problems.push_back(
        {{"kind", "missing"},
         {"file", nullptr},
         {"plugin", nullptr},
         {"message", "no plugins were found in the folders searched"},
         {"remedy", "build or install the plugins, or name their folder in QUIXICORE_PLUGIN_PATH"}});
  }
  // Shadowing is how a plugin is overridden on purpose.
  const bool healthy = std::all_of(problems.begin(), problems.end(),
                                   [](const Json& problem) { return field(problem, "kind") == "shadowed"; });
  return {{"ok", healthy},
          {"version", qc_version()},
          {"cuda", examine_cuda(catalog)},
          {"folders", discovery.at("folders")},
          {"plugins", plugins},
          {"problems", problems}};
}

Table cuda_table(const Json& facts) {
  Table table;
  for (const char* key : {"driver", "runtime"}) {
    table.add({key, member(facts, key).is_null() ? "not found" : field(facts, key)});
  }
  int ordinal = 0;
  for (const Json& gpu : member(facts, "gpus")) {
    table.add({"cuda:" + std::to_string(ordinal++), field(gpu, "name") + ", sm" + field(gpu, "arch") + ", " +
                                                        field(gpu, "multiprocessors") + " multiprocessors, " +
                                                        size_text(gpu.at("memory_bytes").get<uint64_t>())});
  }
  if (ordinal == 0) {
    table.add({"GPUs", field(facts, "why_no_gpu")});
    table.add({"", "The CPU kernels are used; " + field(facts, "remedy")});
  }
  return table;
}

void print_examination(const Json& report) {
  std::cout << "QuixiCore " << field(report, "version") << '\n';
  print_section("CUDA", cuda_table(member(report, "cuda")));
  Table folders;
  for (const Json& folder : member(report, "folders")) {
    folders.add({field(folder, "path"), field(folder, "source"),
                 member(folder, "exists") == true ? "" : "does not exist"});
  }
  print_section("Folders searched, in order", folders);
  Table plugins;
  for (const Json& plugin : member(report, "plugins")) {
    plugins.add(
        {field(plugin, "name"), field(plugin, "version"), field(plugin, "state"), field(plugin, "manifest")});
  }
  print_section("Plugins", plugins);
  Table problems;
  for (const Json& problem : member(report, "problems")) {
    const std::string message = field(problem, "message");
    const std::string file = field(problem, "file");
    problems.add(
        {field(problem, "kind"), message.find(file) != std::string::npos ? message : file + ": " + message});
    problems.add({"", "To mend it: " + field(problem, "remedy")});
  }
  print_section("Problems", problems);
  if (member(report, "problems").empty()) std::cout << "\nNo problems found.\n";
}

int run_doctor(const Arguments& arguments) {
  const Json report = examine(Catalog());
  if (arguments.has("json")) {
    print_json(report);
  } else {
    print_examination(report);
  }
  return member(report, "ok") == true ? kSuccess : kFailure;
}

}  // namespace

Command doctor_command() {
  return {.name = "doctor",
          .summary = "Check the driver, the GPUs and every plugin, and say how to mend what is wrong",
          .usage = "[OPTIONS]",
          .operands = {},
          .options = {kJsonOption},
          .examples = {"quixi doctor", "QUIXICORE_PLUGIN_PATH=$PWD/plugins quixi doctor --json"},
          .run = run_doctor};
}

}  // namespace qc::cli
