#include "stage.hpp"

#include <random>

using namespace qc;
using namespace qc::test;

TEST_CASE_FIXTURE(Stage, "opening, listing and describing load no plugin code; planning loads one plugin") {
  const Puppet& other = toy();
  copy_manifest("acme.yaml");
  copy_library("acme.so", "acme.so");
  {
    const Registry registry = open();
    for (const qc_subject subject : {QC_PLUGIN, QC_FORMAT, QC_OPERATION}) {
      for (const std::string& name : registry.list(subject))
        CHECK(json_at(registry.describe(subject, name.c_str()), "/name") == name);
    }
    CHECK(registry.weights("toy", 2, 64).bytes == 72);
    CHECK_FALSE(is_mapped(folder / "acme.so"));
    static_cast<void>(registry.plan("acme_scale", cpu, {{"N", 4}}));
  }
  CHECK(is_mapped(folder / "acme.so"));  // and it is never unloaded
  CHECK(other.times_entered() == 0);
}

TEST_CASE_FIXTURE(Stage, "a library that cannot be a plugin is refused, and the others work") {
  toy();
  copy_manifest("acme.yaml");
  std::string cause;
  SUBCASE("text") {
    write_file(folder / "acme.so", "version https://git-lfs.github.com/spec/v1\n");
    cause = "not an ELF shared object";
  }
  SUBCASE("no entry point") {
    copy_library("no_entry.so", "acme.so");
    cause = "does not export qc_plugin_entry";
  }
  SUBCASE("an unresolved symbol") {
    copy_library("unresolved.so", "acme.so");
    cause = "function_that_nobody_defines";
  }
  SUBCASE("another processor's") {
    std::string bytes = read_file(QUIXICORE_TEST_PLUGIN_DIR "/acme.so");
    bytes[18] = 21;  // e_machine: PowerPC
    write_file(folder / "acme.so", bytes);
    cause = "another kind of processor";
  }
  SUBCASE("another plugin's") {
    std::filesystem::create_symlink("toy.so", folder / "acme.so");
    cause = "calls itself \"toy\"";
  }
  const Registry registry = open();
  CHECK_REFUSED(QC_ADAPTER_NOT_WIRED, cause, registry.load("acme"));
  CHECK_REFUSED(QC_ADAPTER_NOT_WIRED, (folder / "acme.so").string(),
                registry.plan("acme_scale", cpu, {{"N", 4}}));
  CHECK_NOTHROW(registry.load("toy"));
}

TEST_CASE_FIXTURE(Stage, "a library cut short at any length is refused") {
  copy_manifest("acme.yaml");
  const std::string whole = read_file(QUIXICORE_TEST_PLUGIN_DIR "/acme.so");
  std::vector<size_t> lengths{0, 1, 4, 63, 64, 65, 4095, 4096, 4097, whole.size() - 1};
  std::mt19937 random(5);
  for (int i = 0; i < 100; ++i) lengths.push_back(random() % whole.size());
  for (const size_t length : lengths) {
    CAPTURE(length);
    write_file(folder / "acme.so", whole.substr(0, length));
    CHECK_REFUSED(QC_ADAPTER_NOT_WIRED, "truncated: it has " + std::to_string(length) + " bytes",
                  open().load("acme"));
  }
  write_file(folder / "acme.so", whole);
  CHECK_NOTHROW(open().load("acme"));
}

TEST_CASE("a plugin that differs from its manifest is refused") {
  struct Parts {
    Puppet& plugin;
    qc_format& format;
    qc_kernel& kernel;
  };
  static const char* const other_planes[] = {"zero"};
  const std::pair<const char*, void (*)(Parts)> faults[] = {
      {"refused to start: the licence has expired", [](Parts p) { p.plugin.refuse_to_start(); }},
      {"has ABI 2, but its manifest says 1", [](Parts p) { p.plugin.table.abi = 2; }},
      {"has ABI 0", [](Parts p) { p.plugin.table.abi = 0; }},
      {"qc_plugin has struct_size 16", [](Parts p) { p.plugin.table.struct_size = 16; }},
      {"calls itself \"\"", [](Parts p) { p.plugin.table.name = nullptr; }},
      {"kernels is missing", [](Parts p) { p.plugin.table.kernels = nullptr; }},
      {"lists the cuda kernel \"default\" of qgemm for f, which",
       [](Parts p) { p.plugin.table.kernel_count = 1; }},
      {"lists the format f, which the library lacks", [](Parts p) { p.format.name = "g"; }},
      {"lists the interface i.1, which the library lacks",
       [](Parts p) { p.plugin.table.interface_count = 0; }},
      {"registers the cuda kernel \"default\" of qgemm for f, which the manifest lacks",
       [](Parts p) { p.plugin.more_yaml = "built_without: [cuda]"; }},
      {"registers the cuda kernel \"default\" of qgemm for f twice",
       [](Parts p) { p.kernel.device_type = QC_CUDA; }},
      {"needs describe_gpu", [](Parts p) { p.plugin.table.describe_gpu = nullptr; }},
      {"lists the cpu kernel \"default\"", [](Parts p) { p.kernel.name = "fast"; }},
      {"lists the cpu kernel \"default\"", [](Parts p) { p.kernel.operation = nullptr; }},
      {"lacks its plan or run function", [](Parts p) { p.kernel.run = nullptr; }},
      {"kernel 0 is null, or its struct_size", [](Parts p) { p.kernel.struct_size = 8; }},
      {"block_bytes 18 in the manifest but 20 in the library", [](Parts p) { p.format.block_bytes = 20; }},
      {"block_length 32 in the manifest but 64", [](Parts p) { p.format.block_length = 64; }},
      {"block_rows 1 in the manifest but 2", [](Parts p) { p.format.block_rows = 2; }},
      {"plane count 1 in the manifest but 0", [](Parts p) { p.format.planes = nullptr; }},
      {"plane scale in the manifest but zero", [](Parts p) { p.format.planes = other_planes; }},
      {"lacks its prepared_layout", [](Parts p) { p.format.prepared_layout = QC_CANONICAL; }},
  };
  for (const auto& fault : faults) {
    Stage stage;
    Puppet& plugin = stage.puppet("p");
    qc_format& format = plugin.add_format("f", 32, 18, "planes: {scale: {dtype: f32, shape: []}}", {"scale"});
    qc_kernel& kernel = plugin.add_kernel({.format = "f"});
    plugin.add_kernel({.device = QC_CUDA, .format = "f"});
    plugin.add_interface("i.1", &plugin);
    stage.open().load("p");
    fault.second({plugin, format, kernel});
    const Registry registry = stage.open();
    CHECK_REFUSED(QC_ADAPTER_NOT_WIRED, fault.first, registry.load("p"));
    CHECK_REFUSED(QC_ADAPTER_NOT_WIRED, "p.yaml", registry.load("p"));
    CHECK(plugin.times_entered() == 2);  // once by each registry
  }
}

TEST_CASE_FIXTURE(Stage,
                  "a plugin may have longer structs, and kernels for operations that are not installed") {
  Puppet& plugin = toy();
  plugin.add_kernel({.operation = "moe_grouped_qgemm", .format = "toy"}).struct_size += 8;
  plugin.table.struct_size += 8;
  const Registry registry = open();
  CHECK_NOTHROW(registry.load("toy"));
  CHECK_NOTHROW(registry.load("weights"));
  CHECK_CONTAINS(json_at(registry.describe(QC_DISCOVERY), "/problems/0/message"), "moe_grouped_qgemm");
}

TEST_CASE_FIXTURE(Stage, "interfaces are found by their versioned names") {
  const int functions = 0;
  puppet("p").add_interface("acme.tools.1", &functions);
  const Registry registry = open();
  const void* table = nullptr;
  check(qc_interface(registry.get(), "acme.tools.1", &table));
  CHECK(table == &functions);
  CHECK_REFUSED(QC_ADAPTER_NOT_WIRED, "did you mean \"acme.tools.1\"?",
                check(qc_interface(registry.get(), "acme.tools.2", &table)));
  CHECK(table == nullptr);
  CHECK(registry.default_device().type == QC_CPU);
}
