#include "registry/selection.hpp"
#include "support/support.hpp"

#include <sys/stat.h>

using namespace qc;
using namespace qc::registry;
using qc::test::write_file;
namespace fs = std::filesystem;

namespace {

constexpr std::string_view kOperation = R"(
operations:
  mul:
    description: d
    aliases: [times]
    dims: {M: bound, R: free}
    attributes: {format: {type: format}}
)";

std::string format(std::string_view name) {
  return cat("formats: {", name, ": {block_length: 8, block_bytes: 4}}\n");
}

// The index never loads code, so an empty file does for a library.
struct Plugins {
  void add(const std::string& file, const std::string& name, std::string_view body = "") const {
    write_file((scratch / file).parent_path() / "empty.so", "");
    write_file(scratch / file,
               cat("schema_version: 1\nname: ", name, "\nfamily: test\nlibrary: empty.so\nabi: 1\n", body));
  }

  const Index& open(const Names& folders = {"."}) {
    std::vector<Folder> paths;
    for (const std::string& folder : folders) paths.push_back({scratch / folder});
    return index.emplace(discover(paths));
  }

  [[nodiscard]] std::string problems() const {
    Names lines;
    for (const Problem& problem : index->discovery().problems) {
      CHECK_FALSE(problem.remedy.empty());
      lines.push_back(cat(problem.kind, " ", problem.message));
    }
    return join(lines, "\n");
  }

  [[nodiscard]] Wanted wanted(const char* format, int32_t device = QC_CPU, const char* kernel = "") const {
    return {index->operation("mul").thing, device, format, kernel};
  }

  [[nodiscard]] std::string ranking(const Wanted& request) const {
    Names names;
    try {
      for (const Kernel* kernel : rank_kernels(*index, request)) names.push_back(kernel->full_name());
    } catch (const qc::Error& error) {
      return error.what();
    }
    return join(names);
  }

  qc::test::ScratchFolder scratch;
  std::optional<Index> index;
};

}  // namespace

TEST_CASE_FIXTURE(Plugins, "the scan is sorted and flat, and the first plugin of a name wins") {
  add("one/b.yaml", "same");
  add("one/a.yml", "same");
  add("one/deeper/c.yaml", "deeper");
  add("one/.hidden.yaml", "hidden");
  add("one/d.yaml.bak", "backup");
  add("two/a.yaml", "same");
  add("two/b.yaml", "other");
  fs::create_directory_symlink("one", scratch / "link");
  open({"one", "two", "one/", "link", "absent"});
  CHECK(index->plugin_names() == Names{"other", "same"});
  CHECK(index->plugin("same").path.ends_with("one/a.yml"));
  CHECK(index->discovery().problems.size() == 2);
  CHECK_CONTAINS(problems(), "two/a.yaml: the plugin same was found first in");
  REQUIRE(index->discovery().folders.size() == 3);
  CHECK_FALSE(index->discovery().folders[2].exists);
}

TEST_CASE_FIXTURE(Plugins, "strange files are reported and the rest is read") {
  add("good.yaml", "good");
  REQUIRE(mkfifo((scratch / "pipe.yaml").c_str(), 0600) == 0);
  fs::create_directory(scratch / "folder.yaml");
  fs::create_symlink("loop.yaml", scratch / "loop.yaml");
  fs::create_symlink("nowhere", scratch / "dangling.yaml");
  write_file(scratch / "huge.yaml", "");
  fs::resize_file(scratch / "huge.yaml", uint64_t{8} << 30);
  open({".", "good.yaml"});
  CHECK(index->plugin_names() == Names{"good"});
  for (const char* part :
       {"pipe.yaml: cannot be read: it is not a regular file", "folder.yaml: cannot be read",
        "loop.yaml: cannot be read", "dangling.yaml: cannot be read", "huge.yaml:1:1: the file is larger",
        "good.yaml: cannot be listed"}) {
    CHECK_CONTAINS(problems(), part);
  }
}

TEST_CASE_FIXTURE(Plugins, "a plugin without its library is left out, and does not hide a later one") {
  add("one/a.yaml", "acme", format("first"));
  add("two/a.yaml", "acme", format("second"));
  fs::remove(scratch / "one/empty.so");
  CHECK(open({"one", "two"}).format_names() == Names{"second"});
  CHECK_CONTAINS(problems(), "one/a.yaml:4:10: the library");
}

TEST_CASE_FIXTURE(Plugins, "a second declaration loses, and takes its kernels with it") {
  const std::string kernel = "kernels: [{operation: mul, devices: cpu}]\n";
  add("a.yaml", "a", cat(format("q4_K"), kernel, kOperation));
  add("b.yaml", "b", format("Q4_k") + kernel);
  add("c.yaml", "c", "kernels: [{operation: times, devices: cpu}]\noperations: {times: {description: d}}");
  open();
  CHECK(index->format("Q4_K").plugin->name == "a");
  CHECK(index->format_names() == Names{"q4_K"});
  CHECK(index->operation_names() == Names{"mul"});
  CHECK(index->operation("times").thing->name == "mul");
  CHECK(ranking(wanted("q4_K")) == "a/default");
  CHECK_CONTAINS(problems(), "b.yaml:6:11: the format Q4_k was declared first in");
  CHECK_CONTAINS(problems(), "the operation times was declared first in");
}

TEST_CASE_FIXTURE(Plugins, "a kernel that cannot be used is reported, and its siblings stay") {
  add("ops.yaml", "ops", cat(kOperation, "  plain: {description: d}\n"));
  add("k.yaml", "k", R"(kernels:
  - {operation: mull, devices: [cpu, cuda]}
  - {operation: mul, devices: cpu, name: typo, when: Q > 1}
  - {operation: mul, devices: cpu, name: late, when: R > 1}
  - {operation: plain, devices: cpu, format: f}
  - {operation: mul, devices: cpu}
  - {operation: times, devices: cpu}
)");
  open();
  CHECK(ranking(wanted("f")) == "k/default");
  CHECK(index->discovery().problems.size() == 5);
  for (const char* part :
       {"k.yaml:7:17: no manifest declares the operation \"mull\"; did you mean \"mul\"?",
        "unknown name \"Q\"", "each run may change R", "no attribute named format", "listed twice"}) {
    CHECK_CONTAINS(problems(), part);
  }
}

TEST_CASE_FIXTURE(Plugins, "kernels rank by priority, then by being tied to the format, then as found") {
  add("a.yaml", "generic",
      cat("kernels: [{operation: mul, devices: cpu}, {operation: mul, devices: cpu, name: "
          "slow, priority: -1}, {operation: mul, devices: cpu, name: twin}]",
          kOperation));
  add("b.yaml", "own",
      format("f") + "built_without: [cuda]\nkernels: [{operation: mul, devices: [cpu, cuda]}]");
  add("c.yaml", "tuned", "kernels: [{operation: mul, devices: cpu, format: F, priority: 5}]");
  open();
  CHECK(ranking(wanted("f")) == "tuned/default, own/default, generic/default, generic/twin, generic/slow");
  CHECK(ranking(wanted("g")) == "generic/default, generic/twin, generic/slow");
  CHECK_CONTAINS(ranking(wanted("f", QC_CUDA)),
                 "there is no cuda kernel; the plugin own was built without cuda");
  CHECK_CONTAINS(ranking(wanted("g", QC_CPU, "fast")),
                 "no cpu kernel named \"fast\"; the choices are generic/default");
}

TEST_CASE_FIXTURE(Plugins, "a kernel objects to the wrong GPU or the wrong sizes") {
  add("a.yaml", "a",
      cat("kernels: [{operation: mul, devices: cuda, min_arch: 89, max_arch: 90, when: M <= 16}]",
          kOperation));
  const Index& index = open();
  const Kernel& kernel = *index.kernels_of(index.plugin("a")).at(0);
  const auto objection_to = [&](int32_t arch, int64_t m) {
    Bindings planned;
    planned.set(kernel.operation->find("M").value(), m);
    return objection(kernel, wanted("f", QC_CUDA), planned, arch);
  };
  CHECK(objection_to(89, 16).empty());
  CHECK(objection_to(90, 1).empty());
  CHECK(objection_to(86, 1) == "needs sm89 or later, and the GPU is sm86");
  CHECK(objection_to(100, 1) == "needs sm90 or earlier, and the GPU is sm100");
  CHECK(objection_to(90, 17) == "needs M <= 16, but M = 17");
}
