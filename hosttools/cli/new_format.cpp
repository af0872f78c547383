// Writes a format plugin as a stand-alone CMake project, from the files in template/.
#include <filesystem>
#include <iostream>
#include <regex>

#include "cli/catalog.hpp"
#include "cli/command.hpp"
#include "cli/output_files.hpp"
#include "cli/table.hpp"

namespace qc::cli {
namespace {

namespace fs = std::filesystem;

struct TemplateFile {
  const char* name;
  const char* text;
};

constexpr TemplateFile kTemplateFiles[] = {
#include "template_files.inc"
};

std::string named(const char* text, const std::string& name) {
  return std::regex_replace(text, std::regex("NEW_FORMAT"), name);
}

void check_name(const std::string& name) {
  if (!std::regex_match(name, std::regex("[A-Za-z][A-Za-z0-9_]{0,63}")))
    throw UsageError(quote(name) +
                     " cannot name a format: use a letter, then up to 63 letters, digits and _");
  const Catalog catalog;
  for (const qc_subject subject : {QC_FORMAT, QC_PLUGIN}) {
    if (!catalog.find(subject, name)) continue;
    throw Failure("there is already a " + std::string(subject_name(subject)) + " named " + name +
                  "; see `quixi info " + name + "`");
  }
}

int write_project(const Arguments& arguments) {
  const std::string& name = arguments.operands()[0];
  const fs::path folder = arguments.operands()[1];
  check_name(name);
  std::vector<std::string> paths;
  for (const TemplateFile& file : kTemplateFiles) {
    paths.push_back(folder / named(file.name, name));
    if (fs::exists(fs::symlink_status(paths.back())))
      throw Failure(paths.back() + " exists already; nothing was written");
  }
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw Failure("cannot make the folder " + folder.string() + ": " + error.message());
  OutputFiles outputs(paths, {});
  for (size_t i = 0; i < paths.size(); ++i) outputs.append(i, named(kTemplateFiles[i].text, name));
  outputs.commit();

  const fs::path prefix = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
  if (arguments.has("json")) {
    print_json({{"name", name}, {"files", paths}, {"prefix", prefix.string()}});
    return kSuccess;
  }
  const fs::path build = fs::absolute(folder / "build").lexically_normal();
  std::cout << "Wrote " << join(paths) << ". To build and check it:\n\n"
            << "  cmake -S " << folder << " -B " << build << " -DCMAKE_PREFIX_PATH=" << prefix << '\n'
            << "  cmake --build " << build << " --parallel\n"
            << "  export QUIXICORE_PLUGIN_PATH=" << build << '\n'
            << "  quixi verify " << name << '\n';
  return kSuccess;
}

}  // namespace

Command new_format_command() {
  return {.name = "new-format",
          .summary = "Write a working format plugin, as a CMake project of its own",
          .usage = "NAME DIR [OPTIONS]",
          .operands = {"NAME", "DIR"},
          .options = {kJsonOption},
          .examples = {"quixi new-format nf4 ~/nf4"},
          .run = write_project};
}

}  // namespace qc::cli
