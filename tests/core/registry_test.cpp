#include "stage.hpp"

#include <dlfcn.h>

#include <cstdlib>

using namespace qc;
using namespace qc::test;
namespace fs = std::filesystem;

namespace {

// Puts back the variable and the directory that a test changes.
class Surroundings {
 public:
  Surroundings(const std::string& plugin_path, const fs::path& directory) {
    if (const char* value = std::getenv(kVariable)) old_value_ = value;
    setenv(kVariable, plugin_path.c_str(), 1);
    fs::current_path(directory);
  }
  ~Surroundings() {
    setenv(kVariable, old_value_.c_str(), 1);
    fs::current_path(old_directory_);
  }

 private:
  static constexpr const char* kVariable = "QUIXICORE_PLUGIN_PATH";
  std::string old_value_;
  fs::path old_directory_ = fs::current_path();
};

// A struct as a later header might have it.
template <class T>
struct Longer {
  explicit Longer(const T& known) : base(known) { base.struct_size = sizeof(Longer); }
  T base;
  uint64_t novelty = 0;
};

}  // namespace

TEST_CASE_FIXTURE(
    Stage, "folders come from the host, the environment and the library, never the current directory") {
  write_file(folder / "here/lurker.yaml", "schema_version: 1\nname: lurker\nfamily: test\n");
  write_file(folder / "named/guest.yaml", "schema_version: 1\nname: guest\nfamily: test\n");
  const Surroundings surroundings(":../named::../absent:", folder / "here");
  const Registry registry({folder.path(), ""});
  const std::string discovery = registry.describe(QC_DISCOVERY);
  const fs::path root = fs::canonical(folder.path());
  CHECK(json_column(discovery, "/folders", "source") ==
        Strings{"host", "environment", "environment", "library"});
  CHECK(json_column(discovery, "/folders", "path") ==
        Strings{root, root / "named", root / "absent", fs::weakly_canonical(QUIXICORE_PLUGIN_DIR)});
  CHECK(json_at(discovery, "/folders/2/exists") == "false");
  CHECK_NOTHROW(registry.load("guest"));
  CHECK_REFUSED(QC_ADAPTER_NOT_WIRED, "unknown plugin \"lurker\"", registry.load("lurker"));
  CHECK(Registry({"."}, QC_OPEN_NAMED_FOLDERS_ONLY).list(QC_PLUGIN) == Strings{"lurker"});
}

TEST_CASE_FIXTURE(Stage, "a relative folder still loads after the host changes directory") {
  toy().write_manifest();
  const Registry registry = [&] {
    const Surroundings surroundings("", folder.path());
    return Registry({"."}, QC_OPEN_NAMED_FOLDERS_ONLY);
  }();
  CHECK_NOTHROW(registry.load("toy"));
}

TEST_CASE_FIXTURE(Stage,
                  "a core loaded by a relative path finds its plugins after the host changes directory") {
  write_file(folder / "lib/quixicore/guest.yaml", "schema_version: 1\nname: guest\nfamily: test\n");
  fs::copy_file(QUIXICORE_LIBRARY, folder / "lib/copy.so");
  void* copy = [&] {
    const Surroundings surroundings("", folder.path());
    return dlopen("lib/copy.so", RTLD_NOW);
  }();
  REQUIRE(copy != nullptr);
  qc_registry* registry = nullptr;
  REQUIRE(reinterpret_cast<decltype(&qc_open)>(dlsym(copy, "qc_open"))(nullptr, &registry) == QC_OK);
  CHECK(reinterpret_cast<decltype(&qc_load)>(dlsym(copy, "qc_load"))(registry, "guest") == QC_OK);
  reinterpret_cast<decltype(&qc_close)>(dlsym(copy, "qc_close"))(registry);
}

TEST_CASE_FIXTURE(Stage, "an unknown name gets a near one, the folders searched and any rejected manifest") {
  toy();
  write_file(folder / "q9.yaml", "schema_version: 1\nname: q9\nfamily: test\nlibary: x\n");
  const Registry registry = open();
  CHECK_REFUSED(QC_NOT_IMPLEMENTED, "did you mean \"qgemm\"?", registry.plan("qgem", cpu, {}));
  CHECK_REFUSED(QC_UNSUPPORTED_FORMAT, "did you mean \"toy\"?", registry.weights("toys", 1, 32));
  CHECK_REFUSED(QC_UNSUPPORTED_FORMAT, fs::canonical(folder.path()).string(),
                registry.describe(QC_FORMAT, "nvfp4"));
  CHECK_REFUSED(QC_UNSUPPORTED_FORMAT, "q9.yaml:4:1: unknown key \"libary\"", registry.weights("q9", 1, 32));
  const std::string discovery = registry.describe(QC_DISCOVERY);
  CHECK(json_column(discovery, "/problems", "kind") == Strings{"rejected"});
  CHECK(json_at(discovery, "/problems/0/plugin") == "q9");
  CHECK(registry.list(QC_PLUGIN) == Strings{"toy", "weights"});
}

TEST_CASE_FIXTURE(Stage, "descriptions carry the declarations") {
  copy_manifest("hard_cases.yaml");
  Puppet& plugin = puppet("p");
  plugin.add_format("Tiled", 32, 18,
                    "gguf_type: 2, planes: {s: {dtype: [f16, f32], shape: [N], row_axis: 0}}", {"s"});
  plugin.add_kernel({.device = QC_CUDA, .format = "tiled", .keys = "max_arch: 90, when: M < 9"});
  plugin.more_yaml = "description: \"caf\xE9\"\n";  // Latin-1
  const Registry registry = open();

  const std::string format = registry.describe(QC_FORMAT, "TILED");
  CHECK(json_at(format, "/bits_per_weight") == "4.5");
  CHECK(json_at(format, "/description").starts_with("caf"));
  CHECK(
      json_at(format, "/planes/0") ==
      R"({"name":"s","dtypes":["f16","f32"],"shape":["N"],"optional":false,"row_axis":0,"col_axis":null,"description":""})");
  CHECK(
      json_at(format, "/kernels/0") ==
      R"({"name":"default","plugin":"p","operation":"qgemm","format":"Tiled","device":"cuda","min_arch":80,)"
      R"("max_arch":90,"when":"M < 9","priority":0,"status":"implemented","description":""})");
  CHECK(json_at(registry.describe(QC_PLUGIN, "weights"), "/library") == "null");

  const std::string qgemm = registry.describe(QC_OPERATION, "qgemv");
  CHECK(json_at(qgemm, "/name") == "qgemm");
  CHECK(json_at(qgemm, "/devices") == R"(["cuda"])");
  CHECK(json_at(qgemm, "/formats") == R"(["Tiled"])");
  CHECK(std::ranges::count(registry.list(QC_OPERATION), "qgemv") == 0);

  const std::string attention = registry.describe(QC_OPERATION, "attention");
  CHECK(json_at(attention, "/family") == "attention");
  CHECK(json_column(attention, "/attributes", "default") == Strings{"null", "false", "0", "null"});
  CHECK(json_at(attention, "/tensors/0/forms/1") ==
        R"j({"dtypes":["dtype"],"shape":["Tq","Hq","D"],"when":"has(cu_q)"})j");
  CHECK(json_at(registry.describe(QC_OPERATION, "sample_categorical"), "/attributes/0/tensor") ==
        R"({"dtype":"f32","shape":["R"]})");
}

TEST_CASE("dtypes have names and sizes") {
  for (qc_dtype dtype = QC_BOOL; dtype <= QC_E5M2; ++dtype)
    CHECK(qc_dtype_from_name(qc_dtype_name(dtype)) == dtype);
  CHECK(qc_dtype_name(QC_BF16) == std::string("bf16"));
  CHECK(qc_dtype_bytes(QC_U64) == 8);
  CHECK(qc_dtype_name(-1) == nullptr);
  CHECK(qc_dtype_bytes(QC_E5M2 + 1) == 0);
  CHECK(qc_dtype_from_name(nullptr) == 0);
}

TEST_CASE_FIXTURE(Stage, "null pointers and unknown flags are refused") {
  const Registry opened = open();
  const qc_registry* registry = opened.get();
  qc_registry* other = nullptr;
  qc_plan* plan = nullptr;
  const char* json = nullptr;
  const char* const* names = nullptr;
  uint64_t count = 0;
  Weights no_format;
  const qc_open_options no_folders{QC_OPEN_OPTIONS_SIZE, 0, nullptr, 1};
  const qc_open_options odd_flags{QC_OPEN_OPTIONS_SIZE, 2, nullptr, 0};
  const qc_plan_request no_operation{QC_PLAN_REQUEST_SIZE, 0, nullptr, cpu, nullptr, 0, nullptr, 0};
  const qc_plan_request no_args{QC_PLAN_REQUEST_SIZE, 0, "qgemm", cpu, nullptr, 3, nullptr, 0};
  const qc_plan_request flagged{QC_PLAN_REQUEST_SIZE, 1, "qgemm", cpu, nullptr, 0, nullptr, 0};
  for (const qc_status status : {
           qc_open(nullptr, nullptr),
           qc_open(&no_folders, &other),
           qc_open(&odd_flags, &other),
           qc_list(nullptr, QC_PLUGIN, &names, &count),
           qc_list(registry, QC_PLUGIN, nullptr, &count),
           qc_list(registry, QC_DISCOVERY, &names, &count),
           qc_describe(registry, QC_FORMAT, nullptr, &json),
           qc_describe(registry, 9, "x", &json),
           qc_describe(registry, QC_DISCOVERY, nullptr, nullptr),
           qc_load(registry, nullptr),
           qc_interface(registry, "x", nullptr),
           qc_weights_size(registry, 0, nullptr),
           qc_weights_size(registry, 0, &no_format),
           qc_plane_shape(nullptr, nullptr, nullptr, nullptr),
           qc_plan_create(registry, nullptr, &plan),
           qc_plan_create(registry, &no_operation, &plan),
           qc_plan_create(registry, &no_args, &plan),
           qc_plan_create(registry, &flagged, &plan),
           qc_plan_shape(nullptr, "y", nullptr),
           qc_run(nullptr, nullptr, 0, nullptr),
       }) {
    CHECK(status == QC_INVALID_ARGUMENT);
  }
  CHECK(qc_plan_workspace_bytes(nullptr) == 0);
  CHECK(qc_plan_describe(nullptr) == std::string("{}"));
  qc_plan_destroy(nullptr);
  qc_close(nullptr);
}

TEST_CASE_FIXTURE(Stage,
                  "a longer struct is accepted while its new fields are zero, and a shorter one is not") {
  toy();
  const Registry registry = open();
  Longer<qc_tensor> x(tensor(QC_F16, {1, 32}));
  Longer<qc_weights> w(placed(registry.weights("toy", 8, 32)));
  Longer<qc_launch> launch{Launch()};
  const Tensor y = tensor(QC_F16, {1, 8});
  const qc_arg args[] = {qc_arg_tensor("x", &x.base), qc_arg_weights("w", &w.base), qc_arg_tensor("y", &y)};
  Longer<qc_plan_request> request({0, 0, "qgemm", cpu, args, 3, nullptr, 0});
  Longer<qc_open_options> options({0, QC_OPEN_NAMED_FOLDERS_ONLY, nullptr, 0});
  const auto use_all = [&] {
    qc_registry* opened = nullptr;
    check(qc_open(&options.base, &opened));
    qc_close(opened);
    qc_plan* created = nullptr;
    check(qc_plan_create(registry.get(), &request.base, &created));
    check(qc_run(Plan(created).get(), args, 3, &launch.base));
  };
  const auto vary = [&](auto& longer) {
    longer.novelty = 1;
    CHECK_REFUSED(QC_INVALID_ARGUMENT, "knows only the first", use_all());
    longer.novelty = 0;
    for (const uint32_t size : {0U, 12U, 0xCCCCCCCCU}) {
      longer.base.struct_size = size;
      CHECK_REFUSED(QC_INVALID_ARGUMENT, "has struct_size " + std::to_string(size), use_all());
    }
    longer.base.struct_size = sizeof longer;
    CHECK_NOTHROW(use_all());
  };
  vary(x);
  vary(w);
  vary(launch);
  vary(request);
  vary(options);
}
