// new-format and verify, as far as they need no compiler. tests/package builds what new-format writes.
#include "quixi.hpp"

namespace qc::test {
namespace {

TEST_CASE("new-format writes three files, and never replaces one") {
  const Shell shell;
  CHECK_CONTAINS(shell.text("quixi new-format my_4 deep/folder"), "quixi verify my_4");
  CHECK(shell.text("ls deep/folder") == "CMakeLists.txt\nmy_4.hpp\nmy_4.yaml\n");
  CHECK_CONTAINS(shell.read("deep/folder/my_4.yaml"), "library: libqc_my_4.so");

  shell.write("mine/CMakeLists.txt", "my own");
  CHECK_CONTAINS(shell.refusal("quixi new-format other mine", 1), "CMakeLists.txt exists already");
  CHECK(shell.text("ls -A mine") == "CMakeLists.txt\n");
  CHECK(shell.read("mine/CMakeLists.txt") == "my own");
}

TEST_CASE("new-format refuses a name that is taken or that cannot be one") {
  const Shell shell;
  CHECK_CONTAINS(shell.refusal("quixi new-format Q4_k folder", 1), "already a format");
  for (const char* name : {"4bit", "a/b", "a b", ""})
    CHECK_CONTAINS(shell.refusal("quixi new-format " + shell_quoted(name) + " folder", 2),
                   "cannot name a format");
  CHECK_FALSE(std::filesystem::exists(shell.path("folder")));
}

TEST_CASE("verify passes a bundled format, whatever the case of its name") {
  const Json report = Shell().json("quixi verify Q8_0 --device cpu");
  CHECK(report["ok"] == true);
  CHECK(report["checks"].size() >= 16);
  for (const Json& check : report["checks"]) {
    CHECK(check["plugin"] == "q8_0");
    // Its CPU kernels are their own reference, so only the checks of the format itself can pass.
    const bool is_operation = check["check"].get<std::string>().ends_with(" on cpu");
    CHECK(check["outcome"] == (is_operation ? "unchecked" : "passed"));
  }
}

TEST_CASE("verify says what it cannot find or read") {
  const Shell shell;
  CHECK_CONTAINS(shell.refusal("quixi verify q8_O", 1), "q8_0");
  CHECK_CONTAINS(shell.refusal("quixi verify no/such", 1), "is not a folder");
  CHECK_CONTAINS(shell.refusal("quixi verify q8_0 --device tpu", 2), "unknown device");
  shell.write("built/notes.txt", "");
  CHECK_CONTAINS(shell.refusal("quixi verify built", 1), "holds no plugin");
  shell.write("built/broken.yaml", "schema_version: 1\nname: [\n");
  const Outcome outcome = shell.run("quixi verify built");
  CHECK(outcome.status == 1);
  CHECK_CONTAINS(outcome.out, "broken.yaml:");
}

TEST_CASE("deleting a format's library and manifest removes that format and nothing else") {
  const Shell shell;
  const std::string installed = shell_quoted(bin_folder().parent_path());
  shell.text("mkdir bin && cp " + installed + "/bin/quixi bin && cp -rs " + installed +
             "/lib . && cp --remove-destination " + installed + "/lib/libquixicore.so.1 lib");
  const std::string quixi = "LD_LIBRARY_PATH=$PWD/lib:$LD_LIBRARY_PATH bin/quixi ";
  const Json before = shell.json(quixi + "list formats");
  shell.text("rm lib/quixicore/libqc_iq1_s.so lib/quixicore/iq1_s.yaml");
  const Json after = shell.json(quixi + "list formats");
  CHECK(after.size() == before.size() - 1);
  CHECK_FALSE(lists(after, "iq1_s"));
  CHECK(shell.json(quixi + "doctor")["ok"] == true);
  CHECK(shell.json(quixi + "verify iq1_m --device cpu")["ok"] == true);
}

}  // namespace
}  // namespace qc::test
