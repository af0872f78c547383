// Runs the conformance suite on plugins. Their code only ever runs in child processes.
#include <filesystem>
#include <iomanip>
#include <iostream>
#include <sstream>

#include "cli/child.hpp"
#include "cli/device.hpp"
#include "cli/table.hpp"
#include "harness/format_checks.hpp"
#include "harness/suite.hpp"

namespace qc::cli {
namespace {

namespace fs = std::filesystem;

constexpr unsigned kSecondsForACase = 120;
constexpr size_t kMostFindings = 3;
constexpr size_t kLongestLine = 2000;

struct Finding {
  std::string outcome;  // passed, failed, skipped or unchecked; empty for a check that does not apply
  std::string detail;
};

struct Check {
  std::string name;
  std::function<Finding(const Notify& begin_case)> run;
};

Finding verify_kernels(const Catalog& catalog, const harness::Scope& scope, const std::string& operation,
                       Device device) {
  const harness::Effort effort = harness::usual_effort(device, scope.has_bad_data);
  harness::Report report = harness::verify_operation(catalog.registry(), operation, device, effort, scope);
  if (const size_t failed = report.failures.size(); failed > 0) {
    report.failures.resize(std::min(failed, kMostFindings));
    return {"failed", counted(failed, "case") + ", such as:\n" + join(report.failures, "\n")};
  }
  if (!report.unreached.empty())
    return {"failed", "the manifest claims " + join(report.unreached) + ", which refuses every case"};
  if (report.passed == 0) return {"skipped", "no kernel of it runs on this device"};
  if (report.compared == 0 && !scope.has_bad_data)
    return {"unchecked",
            counted(report.passed, "case") + " ran cleanly, but no other kernel confirms the values"};
  return {"passed", counted(report.passed, "case")};
}

std::vector<Check> checks_for(const Catalog& catalog, const Arguments& arguments, const Json& plugin) {
  const std::string name = field(plugin, "name");
  std::vector<Check> checks{{"loading, and the manifest's claims", [&catalog, name](const Notify&) {
                               catalog.registry().load(name.c_str());
                               return Finding{"passed", ""};
                             }}};
  for (const std::string& format : words_of(member(plugin, "formats"))) {
    for (const harness::FormatCheck& check : harness::format_checks()) {
      checks.push_back(
          {check.name, [&catalog, format, check](const Notify&) {
             const Registry& registry = catalog.registry();
             return Finding{check.run(registry, host::format_info(registry, format)) ? "passed" : "", ""};
           }});
    }
  }
  const std::string wanted = lowercase(arguments.text("device").value_or(""));
  std::vector<std::string> seen;
  for (const std::string device : {"cpu", "cuda"}) {
    for (const Json& kernel : member(plugin, "kernels")) {
      const std::string operation = field(kernel, "operation");
      const std::string title = std::string(operation).append(" on ").append(device);
      if (field(kernel, "device") != device || contains(seen, title)) continue;
      if (!wanted.empty() && !wanted.starts_with(device)) continue;
      seen.push_back(title);
      checks.push_back(
          {title, [=, &catalog, &arguments](const Notify& begin_case) {
             const Placement place = device == "cpu" ? Placement{} : choose_device(catalog, arguments);
             if (!place.why_cpu.empty()) return Finding{"skipped", place.why_cpu};
             const harness::Scope scope{
                 .plugin = name, .begin_case = begin_case, .has_bad_data = arguments.has("bad-data")};
             return verify_kernels(catalog, scope, operation, place.device);
           }});
    }
  }
  return checks;
}

// In the child. A note is a check's finding, or else names the case that is starting.
void run_checks(std::span<const Check> checks, const Notify& notify) {
  for (const Check& check : checks) {
    Finding finding;
    try {
      finding = check.run([&](const std::string& name) { notify(json_text({{"case", name}})); });
    } catch (const std::exception& error) {
      finding = {"failed", error.what()};
    }
    notify(json_text({{"outcome", finding.outcome}, {"detail", finding.detail}}));
    // After a failure, memory or the GPU's context may be spoilt.
    if (finding.outcome == "failed") return;
  }
}

Json verify_plugin(const Catalog& catalog, const Arguments& arguments, const Json& plugin) {
  const std::vector<Check> checks = checks_for(catalog, arguments, plugin);
  std::vector<Finding> findings;
  while (findings.size() < checks.size() && (findings.empty() || findings[0].outcome == "passed")) {
    std::string last_case;
    const auto work = [&](const Notify& notify) {
      run_checks(std::span(checks).subspan(findings.size()), notify);
    };
    const std::string death = watch_child(work, kSecondsForACase, [&](const std::string& line) {
      const Json note = Json::parse(line);
      last_case = field(note, "case");
      if (note.contains("outcome")) findings.push_back({field(note, "outcome"), field(note, "detail")});
    });
    if (!death.empty() && findings.size() < checks.size())
      findings.push_back({"failed", "the plugin " + death + (last_case.empty() ? "" : " in " + last_case)});
  }
  Json results = Json::array();
  for (size_t i = 0; i < findings.size(); ++i) {
    if (findings[i].outcome.empty()) continue;
    results.push_back({{"plugin", field(plugin, "name")},
                       {"check", checks[i].name},
                       {"outcome", findings[i].outcome},
                       {"detail", findings[i].detail}});
  }
  return results;
}

bool is_in_folder(const std::string& file, const std::string& folder) {
  std::error_code ignored;
  return fs::equivalent(fs::path(file).parent_path(), folder, ignored);
}

// Manifests that the registry left out, in whole or in part.
Json rejections(const Catalog& catalog, const std::function<bool(const Json&)>& is_wanted) {
  Json results = Json::array();
  const Json discovery = catalog.discovery();
  for (const Json& problem : discovery.at("problems")) {
    if (field(problem, "kind") == "shadowed" || !is_wanted(problem)) continue;
    const std::string plugin = field(problem, "plugin");
    results.push_back({{"plugin", plugin.empty() ? field(problem, "file") : plugin},
                       {"check", "the manifest"},
                       {"outcome", "failed"},
                       {"detail", field(problem, "message")}});
  }
  return results;
}

void print_results(const Json& results) {
  std::string plugin;
  for (const Json& result : results) {
    if (field(result, "plugin") != plugin) std::cout << printable(plugin = field(result, "plugin")) << '\n';
    const std::string outcome = field(result, "outcome");
    std::cout << "  " << std::left << std::setw(11) << (outcome == "failed" ? "FAILED" : outcome)
              << field(result, "check");
    std::istringstream detail(field(result, "detail"));
    const char* before = ": ";
    for (std::string line; std::getline(detail, line); before = "\n             ")
      std::cout << before << printable(line, kLongestLine);
    std::cout << '\n';
  }
  std::cout.flush();
}

int verify_plugins(const Arguments& arguments) {
  const std::string subject = arguments.operands().empty() ? "" : arguments.operands()[0];
  // A project's folder often has its plugin's name, so a bare name means the plugin if there is one.
  const Catalog installed;
  const bool is_name = installed.find(QC_PLUGIN, subject) || installed.find(QC_FORMAT, subject);
  const bool is_folder = !is_name && (subject.find('/') != std::string::npos || fs::is_directory(subject));
  if (is_folder && !fs::is_directory(subject)) throw Failure(subject + " is not a folder");
  const Catalog catalog = is_folder ? Catalog(subject) : installed;
  const std::string device = lowercase(arguments.text("device").value_or("cpu"));
  if (device != "cpu" && !device.starts_with("cuda"))
    throw UsageError(unknown_name("device", device, {"cpu", "cuda"}));

  const auto format = catalog.find(QC_FORMAT, subject);
  const std::string name = format && !catalog.find(QC_PLUGIN, subject) ? field(*format, "plugin") : subject;
  const auto is_wanted = [&](const std::string& plugin, const std::string& file) {
    return is_folder ? is_in_folder(file, subject) : name.empty() || equal_ignoring_case(plugin, name);
  };
  Json results = rejections(catalog, [&](const Json& problem) {
    return is_wanted(field(problem, "plugin"), field(problem, "file"));
  });
  if (!arguments.has("json")) print_results(results);
  for (const Json& plugin : catalog.all(QC_PLUGIN)) {
    if (!is_wanted(field(plugin, "name"), field(plugin, "manifest"))) continue;
    const Json more = verify_plugin(catalog, arguments, plugin);
    if (!arguments.has("json")) print_results(more);
    results.insert(results.end(), more.begin(), more.end());
  }
  if (results.empty() && is_folder)
    throw Failure(subject + " holds no plugin; name the folder that has the built library and its manifest");
  if (results.empty()) catalog.fail_unknown("plugin", subject, catalog.names(QC_PLUGIN));

  const auto count = [&](const char* outcome) {
    return std::count_if(results.begin(), results.end(),
                         [&](const Json& result) { return field(result, "outcome") == outcome; });
  };
  if (arguments.has("json")) {
    print_json({{"ok", count("failed") == 0}, {"checks", results}});
  } else {
    std::cout << '\n'
              << count("passed") << " passed, " << count("failed") << " failed, " << count("skipped")
              << " skipped, " << count("unchecked") << " unchecked.\n";
  }
  return count("failed") == 0 ? kSuccess : kFailure;
}

}  // namespace

Command verify_command() {
  return {
      .name = "verify",
      .summary = "Run the conformance suite on a plugin, in a child process",
      .usage =
          "[NAME|DIR] [OPTIONS]\n\nNAME is a plugin or a format, and DIR a folder of built plugins. "
          "Without either, all are verified.",
      .operands = {"[NAME|DIR]"},
      .options = {{"device", "DEVICE",
                   "Only the kernels for cpu, cuda or cuda:N (default: the CPU's and the GPU's)"},
                  {"bad-data", nullptr, "Spoil the inputs in turn, and check that it shows in the outputs"},
                  kJsonOption},
      .examples = {"quixi verify q4_K", "quixi verify nf4/build --json"},
      .run = verify_plugins};
}

}  // namespace qc::cli
