// list, info, explain and doctor.
#include "architectures.hpp"
#include "quixi.hpp"

namespace qc::test {
namespace {

constexpr const char* kDeclaration = R"(
schema_version: 1
name: acme
family: acme_family
operations:
  blend:
    description: Blends.
    dims: {T: bound}
    attributes:
      alpha: {type: float, at: run, default: 0.5, max: 1, tensor: {dtype: f32, shape: [T]}}
      exact: {type: bool, default: false}
    tensors:
      state: {dtype: [f16, f32], shape: [T, 2 * T], access: inout}
)";

Json problem_of(const Outcome& doctor) {
  const Json problems = Json::parse(doctor.out)["problems"];
  REQUIRE(problems.size() == 1);
  CHECK(problems[0]["remedy"] != "");
  return problems[0];
}

}  // namespace

TEST_CASE("list gives names and filters them") {
  const Shell shell;
  shell.install_row8();
  shell.write("plugins/acme.yaml", kDeclaration);
  for (const char* format : {"q4_0", "q8_0", "q4_K", "q6_K", "row8"}) {
    CHECK(lists(shell.json("quixi list formats"), format));
    CHECK_CONTAINS(shell.text("quixi list plugins"), format);
  }
  for (const Json& operation : shell.json("quixi list ops")) {
    CHECK(operation["family"].is_string());
    CHECK(operation["devices"].is_array());
  }
  CHECK(lists(shell.json("quixi list ops --format ROW8"), "qgemm"));
  CHECK(!lists(shell.json("quixi list ops --format ROW8"), "unprepare"));
  CHECK(shell.json("quixi list ops --family acme_family").size() == 1);
  CHECK(shell.json("quixi list plugins --format q4_k")[0]["name"] == "q4_K");
  CHECK(shell.json("quixi list plugins --op blend").size() == 1);
  CHECK(lists(shell.json("quixi list formats --op qgemv --family quantization"), "row8"));
  CHECK(!lists(shell.json("quixi list formats --op unprepare"), "row8"));
  CHECK(shell.json("quixi list formats --family attention") == Json::array());
}

TEST_CASE("info describes formats, operations and plugins, loading no code") {
  const Shell shell;
  shell.install_row8();
  shell.write("plugins/acme.yaml", kDeclaration);
  CHECK(shell.json("quixi info Q4_k")["block_bytes"] == 144);
  CHECK(shell.json("quixi info q4_K --plugin")["kind"] == "plugin");
  CHECK_CONTAINS(shell.text("quixi info acme"), "plugins/acme.yaml");
  CHECK_CONTAINS(shell.text("ROW8_FAULT=crash quixi info row8"), "row_scale  f32|f64 [N]");
  CHECK_CONTAINS(shell.text("quixi info qgemv"), "qgemm(w, x, bias?");
  const std::string blend = shell.text("quixi info blend");
  CHECK_CONTAINS(blend, "blend(state; alpha=0.5, exact=false) -> state");
  CHECK_CONTAINS(blend, "f16|f32 [T, 2 * T]");
  CHECK_CONTAINS(blend, "float, or f32 [T]");
  CHECK_CONTAINS(blend, "default false");
}

TEST_CASE("explain plans for the local device") {
  const Shell shell;
  const std::string line = "quixi explain qgemm --format Q8_0 -m 3 -n 96 -k 544";
  const Json plan = shell.json(line + " --dtype bf16 --set activation=gelu_tanh");
  CHECK(plan["plugin"] == "q8_0");
  CHECK(plan["device"] == (shell.has_gpu() ? "cuda" : "cpu"));
  CHECK(plan["values"]["M"] == 3);
  CHECK(plan["values"]["dtype"] == "bf16");
  CHECK(plan["values"]["activation"] == "gelu_tanh");
  CHECK_CONTAINS(shell.text(line + " --device cpu"), "chosen");
  CHECK(shell.json("quixi explain dequantize --format q4_0")["operation"] == "dequantize");
  CHECK_CONTAINS(shell.refusal("quixi explain qgemm --format q4_K -n 8 -k 544", 1), "544");
}

TEST_CASE("explain plans for a GPU that is not here, if the build has code for it" *
          doctest::test_suite("cuda_build")) {
  const Shell shell;
  if (!lists(shell.json("quixi list plugins"), "cuda")) return skip("this build has no CUDA kernels");
  int served = 0;
  for (const int arch : {80, 89, 90, 120}) {
    const std::string line =
        "CUDA_VISIBLE_DEVICES= quixi explain qgemm --format q4_0 -n 4096 -k 4096 --arch sm" +
        std::to_string(arch);
    if (sdk::detail::arch_that_serves(QC_ARCHITECTURES, arch) == 0) {
      CHECK_CONTAINS(shell.refusal(line, 1), "has no code for sm_" + std::to_string(arch));
      continue;
    }
    const Json plan = shell.json(line);
    CHECK(plan["device"] == "cuda");
    CHECK(plan["arch"] == arch);
    CHECK(plan["variant"] != "");
    ++served;
  }
  CHECK(served > 0);
  CHECK_CONTAINS(shell.refusal("quixi explain qgemm --format q4_0 -n 64 -k 64 --arch sm70", 1), "70");
}

TEST_CASE("doctor") {
  const Shell shell;
  shell.install_row8();

  SUBCASE("does not count a missing GPU as a failure") {
    const Json report = shell.json("CUDA_VISIBLE_DEVICES= quixi doctor");
    CHECK(report["ok"] == true);
    CHECK(report["cuda"]["why_no_gpu"].get<std::string>() != "");
    CHECK_CONTAINS(shell.text("quixi doctor"), "work/plugins");
  }
  SUBCASE("survives a plugin that crashes or exits as it loads") {
    const Outcome crashed = shell.run("ROW8_FAULT=crash quixi doctor --json");
    CHECK(crashed.status == 1);
    CHECK_CONTAINS(problem_of(crashed)["message"].get<std::string>(), "librow8.so crashed with signal 6");
    CHECK_CONTAINS(problem_of(shell.run("ROW8_FAULT=exit quixi doctor --json"))["message"].get<std::string>(),
                   "ended the process");
  }
  SUBCASE("reports a truncated library") {
    shell.write("plugins/librow8.so", shell.read("plugins/librow8.so").substr(0, 5000));
    CHECK(problem_of(shell.run("quixi doctor --json"))["plugin"] == "row8");
  }
  SUBCASE("reports a broken manifest, and the rest still works") {
    shell.write("plugins/bad.yaml", "schema_version: 1\nname: bad\nfamily: x\nlibary: x.so\n");
    const Outcome doctor = shell.run("quixi doctor");
    CHECK(doctor.status == 1);
    CHECK_CONTAINS(doctor.out, "bad.yaml:4:1");
    CHECK_CONTAINS(doctor.out, "To mend it");
    CHECK(lists(shell.json("quixi list formats"), "row8"));
    CHECK_CONTAINS(shell.refusal("quixi info bad", 1), "`quixi doctor` says why");
  }
  SUBCASE("shows a shadowed plugin without failing") {
    const Outcome doctor =
        shell.run("cp -r plugins more && QUIXICORE_PLUGIN_PATH=$PWD/plugins:$PWD/more quixi doctor --json");
    CHECK(doctor.status == 0);
    CHECK(problem_of(doctor)["kind"] == "shadowed");
  }
}

}  // namespace qc::test
