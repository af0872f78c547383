#include <yaml-cpp/yaml.h>

#include <regex.h>

#include <set>
#include <sstream>

#include "committed_metadata.hpp"
#include "quixi.hpp"

namespace qc::test {
namespace {

YAML::Node committed(const std::string& name) { return YAML::Load(kCommittedMetadata.at(name)); }

bool matches(const std::string& pattern, const std::string& text) {
  regex_t compiled;
  REQUIRE(regcomp(&compiled, pattern.c_str(), REG_EXTENDED | REG_NOSUB) == 0);
  const bool found = regexec(&compiled, text.c_str(), 0, nullptr, 0) == 0;
  regfree(&compiled);
  return found;
}

// The keywords that the contract's schema uses. Any other one fails, so that none is passed over.
void check_schema(const YAML::Node& schema, const YAML::Node& value) {
  for (const auto& rule : schema) {
    const std::string keyword = rule.first.Scalar();
    const YAML::Node& wanted = rule.second;
    INFO(keyword, " of ", YAML::Dump(value));
    if (keyword == "type") {
      CHECK(wanted.Scalar() == (value.IsMap()        ? "object"
                                : value.IsSequence() ? "array"
                                : value.IsScalar()   ? "string"
                                                     : "null"));
    } else if (keyword == "required") {
      for (const auto& key : wanted) CHECK(value[key.Scalar()].IsDefined());
    } else if (keyword == "additional_properties") {
      for (const auto& entry : value) CHECK(schema["properties"][entry.first.Scalar()].IsDefined());
    } else if (keyword == "properties") {
      for (const auto& entry : value) check_schema(wanted[entry.first.Scalar()], entry.second);
    } else if (keyword == "items") {
      for (const auto& item : value) check_schema(wanted, item);
    } else if (keyword == "enum") {
      CHECK(std::ranges::count(wanted.as<Words>(), value.Scalar()) == 1);
    } else if (keyword == "const") {
      CHECK(value.Scalar() == wanted.Scalar());
    } else if (keyword == "pattern") {
      CHECK(matches(wanted.Scalar(), value.Scalar()));
    } else {
      REQUIRE(keyword == "min_items");
      CHECK(value.size() >= wanted.as<size_t>());
    }
  }
}

}  // namespace

TEST_CASE("the committed .quixicore files are what the manifests generate") {
  const Shell shell;
  shell.claim_cuda_kernels();
  shell.text("quixi coverage --write fresh");
  for (const auto& [file, content] : kCommittedMetadata) {
    const std::string name = file;
    CHECK_MESSAGE(shell.read("fresh/" + name) == content, name,
                  " is stale: run `quixi coverage --write .quixicore` from a CUDA build");
  }
  const Json backends = shell.json("quixi coverage fresh")["backends"];
  for (const char* section : {"families", "operations", "formats"})
    CHECK(backends[0][section] == backends[1][section]);
}

TEST_CASE("our metadata claims only what exists") {
  const YAML::Node identity = committed("backend.yaml");
  CHECK(identity["repo"].Scalar() == "quixicore-cuda/quixicore-cuda");
  CHECK_CONTAINS(identity["notes"].Scalar(), "independent implementation");
  const YAML::Node kernels = committed("kernels.yaml");
  for (const auto& family : kernels["families"]) {
    CHECK((family.second["paths"].size() == 0) == (family.second["status"].Scalar() == "planned"));
  }
  for (const auto& operation : kernels["operations"]) {
    if (operation.second["status"].Scalar() != "implemented") continue;
    for (const char* evidence : {"path", "tests", "benchmark"}) CHECK(operation.second[evidence].IsDefined());
  }
}

TEST_CASE("the operations that we call benchmarked are those in the baselines" *
          doctest::test_suite("sources")) {
  const std::filesystem::path baselines = std::filesystem::path(kSourceFolder) / "bench/baselines";
  if (!exists(baselines)) return skip("the source tree is not on this machine");
  std::set<std::string> timed;
  for (const auto& machine : std::filesystem::directory_iterator(baselines)) {
    std::istringstream lines(read_file(machine.path() / "results.jsonl"));
    for (std::string line; std::getline(lines, line);) {
      const Json row = Json::parse(line);
      if (row["status"] == "ok") timed.insert(row["kernel"].get<std::string>());
    }
  }
  const YAML::Node entries = committed("kernels.yaml")["operations"];
  for (const Json& operation : Shell().json("quixi list ops")) {
    const auto name = operation["name"].get<std::string>();
    CHECK_MESSAGE(entries[name]["benchmark"].IsDefined() == timed.contains(name), name);
  }
}

TEST_CASE("the paths in our metadata exist" * doctest::test_suite("sources")) {
  const std::filesystem::path root = kSourceFolder;
  if (!exists(root / "CMakeLists.txt")) return skip("the source tree is not on this machine");
  const YAML::Node kernels = committed("kernels.yaml");
  Words paths;
  for (const auto& family : kernels["families"]) {
    for (const auto& path : family.second["paths"]) paths.push_back(path.Scalar());
  }
  for (const auto& operation : kernels["operations"]) {
    for (const char* key : {"path", "tests", "benchmark"})
      paths.push_back(operation.second[key].as<std::string>("."));
    for (const auto& binding : operation.second["bindings"]) paths.push_back(binding.second.Scalar());
  }
  for (const std::string& path : paths) CHECK_MESSAGE(exists(root / path), path);
}

TEST_CASE("backend.yaml passes the contract's schema" * doctest::test_suite("outside")) {
  const auto schema = outside_data("files/quixicore/contract/backend-metadata.schema.yaml");
  if (!schema) return;
  check_schema(YAML::LoadFile(*schema)["schema"], committed("backend.yaml"));
}

TEST_CASE("coverage reads the other backends' real metadata" * doctest::test_suite("outside")) {
  const auto folder = outside_data("files/quixicore");
  if (!folder) return;
  const Json backends = Shell().json("quixi coverage " + shell_quoted(*folder))["backends"];
  REQUIRE(backends.size() == 3);
  CHECK(backends[1]["repo"] == "QuixiAI/QuixiCore-CUDA");
  CHECK(backends[1]["families"]["norms"]["status"] == "implemented");
  CHECK(backends[1]["implemented_operations"] == 0);
  CHECK(backends[2]["operations"]["mrope"]["family"] == "attention");
  CHECK(backends[2]["formats"]["tq2_0"]["status"] == "implemented");
}

TEST_CASE("an operation with no benchmark is partial, and one with no CUDA kernel is planned") {
  const Shell shell;
  shell.install_row8();
  shell.write("plugins/acme.yaml", R"(
schema_version: 1
name: acme
family: acme_family
library: librow8.so
abi: 1
operations:
  fast: {description: a, contract_keys: [old_fast], tensors: {x: {dtype: f32, shape: [1], access: out}}}
  slow: {description: b, tensors: {x: {dtype: f32, shape: [1], access: out}}}
kernels: [{operation: fast, devices: [cuda]}, {operation: slow, devices: [cpu]}]
)");
  const Json operations = shell.json("quixi coverage")["backends"][0]["operations"];
  CHECK(operations.at("fast")["status"] == "partial");
  CHECK(operations.at("old_fast")["status"] == "partial");
  CHECK(operations.at("slow")["status"] == "planned");
}

TEST_CASE("another backend's folder") {
  const Shell shell;
  const std::string kernels = "all/rocm/.quixicore/kernels.yaml";
  shell.write("all/rocm/.quixicore/backend.yaml",
              "\xEF\xBB\xBF"
              "backend: rocm\r\nname: ROCm\r\n");

  SUBCASE("is found from itself, its checkout or their parent, and only operations are evidence") {
    shell.write(kernels,
                "families: {norms: &done {status: implemented}, moe: *done}\n"
                "operations: {rms_norm: {family: norms, status: implemented}, moe_route: {family: moe, "
                "status: planned}}\n");
    for (const std::string folder : {"all/rocm/.quixicore", "all/rocm", "all"}) {
      CHECK(shell.json("quixi coverage " + folder)["backends"].at(1)["implemented_operations"] == 1);
    }
    CHECK_CONTAINS(shell.text("quixi coverage all | grep '^  norms '"), "implemented (1 op)");
    CHECK_CONTAINS(shell.text("quixi coverage all | grep '^  moe '"), "claim only");
  }
  SUBCASE("is refused with file, place and cause when it is broken") {
    const std::pair<std::string, const char*> cases[] = {
        {"families: [a, b]", "kernels.yaml:1:11: \"families\" must be a mapping"},
        {"families:\n  a: planned\n  a: planned", "kernels.yaml:3:3: \"a\" is repeated"},
        {"families: {a: {status: [1]}}", "\"status\" must be text"},
        {"families: {a: 1", "invalid YAML"},
        {",", "kernels.yaml:1:1"},
        {"a: " + std::string(100000, '['), "nests too deeply"},
        {std::string(2000000, '#'), "over the limit"}};
    for (const auto& [content, message] : cases) {
      shell.write(kernels, content);
      CHECK_CONTAINS(shell.refusal("quixi coverage all", 1), message);
    }
    CHECK_CONTAINS(shell.refusal("mkdir empty && quixi coverage empty", 1), "empty: no backend.yaml");
    CHECK_CONTAINS(shell.refusal("quixi coverage absent", 1), "absent: cannot list");
  }
  SUBCASE("cannot multiply the work with aliases") {
    std::string bomb = "a0: &a0 [x, x]\n";
    for (int level = 1; level < 60; ++level) {
      const std::string name = "a" + std::to_string(level);
      const std::string below = "*a" + std::to_string(level - 1);
      bomb += name + ": &" + name + " [" + below + ", " + below + "]\n";
    }
    shell.write(kernels, bomb + "families: {norms: {status: planned, paths: *a59}}\n");
    CHECK(shell.json("ulimit -t 5 && quixi coverage all")["backends"].at(1)["families"].size() == 1);
  }
}

}  // namespace qc::test
