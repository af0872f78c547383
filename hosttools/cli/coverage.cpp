#include <filesystem>
#include <iostream>
#include <set>

#include "cli/backend.hpp"
#include "cli/catalog.hpp"
#include "cli/command.hpp"
#include "cli/output_files.hpp"
#include "cli/table.hpp"

namespace qc::cli {
namespace {

constexpr const char* kNoCudaKernels = "this build has no CUDA kernels, and only those count as coverage";

int write_coverage(const Catalog& catalog, const Arguments& arguments) {
  if (!arguments.operands().empty())
    throw UsageError("--write takes one folder, and compares with no others");
  if (!has_cuda_kernels(catalog))
    throw Failure(std::string(kNoCudaKernels) + "; use a build with CUDA for --write");
  if (const std::string notice = catalog.rejection_notice(); !notice.empty()) {
    throw Failure("the files would be incomplete: " + notice);
  }
  const std::filesystem::path folder = arguments.required("write");
  std::error_code error;
  create_directories(folder, error);
  if (error) throw Failure(folder.string() + ": cannot create: " + error.message());

  const auto files = own_backend_files(catalog);
  std::vector<std::string> paths;
  paths.reserve(files.size());
  for (const auto& [name, content] : files) paths.push_back(folder / name);
  OutputFiles outputs(paths, {});
  size_t index = 0;
  for (const auto& [name, content] : files) outputs.append(index++, content);
  outputs.commit();
  if (arguments.has("json")) {
    print_json({{"written", paths}});
  } else {
    std::cerr << "Wrote " << join(paths) << '\n';
  }
  return kSuccess;
}

// A backend's word for itself, numbered where two share it. Ours is the first.
std::vector<std::string> column_labels(const std::vector<Backend>& backends) {
  std::vector<std::string> labels{"ours"};
  for (size_t index = 1; index < backends.size(); ++index) {
    const std::string& word = backends[index].backend;
    labels.push_back(contains(labels, word) ? word + "#" + std::to_string(index) : word);
  }
  return labels;
}

// Empty when the backend says nothing of it.
std::string claimed_status(const Claims& claims, const std::string& name) {
  const auto found = claims.find(name);
  return found == claims.end() ? "" : found->second.status;
}

uint64_t count_implemented(const Backend& backend, const std::string* family = nullptr) {
  return static_cast<uint64_t>(
      std::count_if(backend.operations.begin(), backend.operations.end(), [&](const auto& entry) {
        return entry.second.status == "implemented" && (family == nullptr || entry.second.family == *family);
      }));
}

std::string family_cell(const Backend& backend, const std::string& family) {
  const std::string status = claimed_status(backend.families, family);
  const uint64_t evidence = count_implemented(backend, &family);
  if (evidence > 0) return (status.empty() ? "unstated" : status) + " (" + counted(evidence, "op") + ")";
  return status == "implemented" ? "claim only" : status;
}

Table comparison(const std::vector<Backend>& backends, Claims Backend::*section) {
  const bool operations = section == &Backend::operations;
  std::map<std::string, std::string> families;
  for (const Backend& backend : backends) {
    for (const auto& [name, claim] : backend.*section) families.emplace(name, claim.family);
  }
  std::set<std::pair<std::string, std::string>> rows;
  for (const auto& [name, family] : families) rows.emplace(operations ? family : "", name);

  std::vector<std::string> headings = column_labels(backends);
  headings.insert(headings.begin(), "");
  Table table;
  table.add(headings);
  for (const auto& [family, name] : rows) {
    std::vector<std::string> cells{family.empty() ? name : family + "/" + name};
    for (const Backend& backend : backends) {
      const std::string cell =
          section == &Backend::families ? family_cell(backend, name) : claimed_status(backend.*section, name);
      cells.push_back(cell.empty() ? "-" : cell);
    }
    table.add(cells);
  }
  return table;
}

void print_coverage(const std::vector<Backend>& backends) {
  const std::vector<std::string> labels = column_labels(backends);
  Table sources({"BACKEND", "NAME", "REPOSITORY", ">OPERATIONS", "SOURCE"});
  for (size_t index = 0; index < backends.size(); ++index) {
    const Backend& backend = backends[index];
    sources.add({labels[index], backend.name, backend.repo, std::to_string(count_implemented(backend)),
                 backend.source});
  }
  std::cout << sources.text()
            << "\nOnly an implemented entry under `operations` counts as evidence.\n"
               "\"claim only\" marks a family that is called implemented with no such entry.\n";
  print_section("Families", comparison(backends, &Backend::families));
  print_section("Operations", comparison(backends, &Backend::operations));
  print_section("Formats, as claimed", comparison(backends, &Backend::formats));
}

Json coverage_json(const std::vector<Backend>& backends) {
  const std::vector<std::string> labels = column_labels(backends);
  Json list = Json::array();
  for (const Backend& backend : backends) {
    Json entry{{"label", labels[list.size()]}, {"backend", backend.backend},
               {"name", backend.name},         {"repo", backend.repo},
               {"source", backend.source},     {"implemented_operations", count_implemented(backend)}};
    for (const char* section : {"families", "operations", "formats"}) entry[section] = Json::object();
    for (const auto& [name, claim] : backend.families) {
      entry["families"][name] = {{"status", claim.status},
                                 {"implemented_operations", count_implemented(backend, &name)}};
    }
    for (const auto& [name, claim] : backend.operations) {
      entry["operations"][name] = {{"status", claim.status}, {"family", claim.family}};
    }
    for (const auto& [name, claim] : backend.formats) entry["formats"][name]["status"] = claim.status;
    list.push_back(std::move(entry));
  }
  return {{"backends", list}};
}

int show_coverage(const Arguments& arguments) {
  const Catalog catalog;
  if (arguments.has("write")) return write_coverage(catalog, arguments);
  std::vector<Backend> backends{own_backend(catalog)};
  for (const std::string& folder : arguments.operands()) {
    for (Backend& backend : read_backends(folder)) backends.push_back(std::move(backend));
  }
  if (arguments.has("json")) {
    print_json(coverage_json(backends));
  } else {
    print_coverage(backends);
  }
  if (!has_cuda_kernels(catalog))
    std::cerr << "note: " << kNoCudaKernels << "; `quixi list ops` shows its CPU kernels\n";
  return kSuccess;
}

}  // namespace

Command coverage_command() {
  return {.name = "coverage",
          .summary = "Show our coverage of the contract, beside that of other backends",
          .usage =
              "[DIR...] [OPTIONS]\n\nDIR is a .quixicore folder, a checkout that holds one, or a folder of "
              "either.",
          .operands = {"[DIR...]"},
          .options = {{"write", "DIR", "Write our backend.yaml, kernels.yaml and quant-formats.yaml there"},
                      kJsonOption},
          .examples = {"quixi coverage", "quixi coverage ../QuixiCore-Metal ../QuixiCore-ROCm",
                       "quixi coverage --write .quixicore"},
          .run = show_coverage};
}

}  // namespace qc::cli
