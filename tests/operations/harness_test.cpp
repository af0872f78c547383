// The harness itself, on kernels with known flaws.
#include "devices.hpp"
#include "harness/suite.hpp"

namespace qc::test {
namespace {

using harness::Verdict;

const Registry& faulty_registry() {
  static const Registry opened(
      {std::filesystem::read_symlink("/proc/self/exe").parent_path() / "../tests/operations/faulty"},
      QC_OPEN_NAMED_FOLDERS_ONLY);
  return opened;
}

harness::Outcome verify(const std::string& kernel) {
  harness::Case call;
  call.operation = "gather_twice";
  call.dims = {{"T", 5}, {"D", 7}, {"V", 11}};
  return harness::Harness(faulty_registry()).verify(call, {cpu, kernel, {}});
}

TEST_CASE("the harness passes a right kernel") {
  const harness::Outcome outcome = verify("right");
  CHECK(outcome.verdict == Verdict::passed);
  CHECK(outcome.findings.empty());
}

TEST_CASE("the harness finds each flaw, and says where it showed") {
  const std::map<std::string, std::string> findings{
      {"wrong_value", "y[1,2] is"},
      {"unwritten", "y[4,6] is -nan (0xffffffff)"},
      {"overrun", "wrote past the end of y"},
      {"underrun", "wrote 4 bytes before y"},
      {"overread", "y[0,0] is -nan"},
      {"changes_input", "changed the input table, at byte 4"},
      {"ignores_strides", "wrote between the rows of y"},
      {"assumes_alignment", "misaligned views: y[0,0]"},
      {"workspace_overrun", "wrote past the end of the workspace"},
      {"trusts_workspace", "y[0,0] is -nan"},
      {"runs_to_bound", "larger bounds: wrote past the end of y"},
      {"remembers_inputs", "graph replay with new inputs: y[0,0]"},
      {"unrepeatable", "for the same bits: y[0,0]"}};
  for (const auto& flaw : findings) {
    CAPTURE(flaw.first);
    const harness::Outcome outcome = verify(flaw.first);
    REQUIRE(outcome.verdict == Verdict::failed);
    CHECK_CONTAINS(outcome.findings.front(), flaw.second);
  }
}

harness::Outcome verify_on_bad_data(const char* operation, const std::string& kernel) {
  harness::Case call;
  call.operation = operation;
  call.dims = {{"T", 40}, {"D", 7}, {"V", 3}};  // so that every row of the table is read
  call.has_bad_data = true;
  return harness::Harness(faulty_registry()).verify(call, {cpu, kernel, {}});
}

TEST_CASE("the harness finds each way to hide bad data") {
  CHECK(verify_on_bad_data("gather_twice", "right").verdict == Verdict::passed);
  const std::map<std::string, std::string> findings{{"zeroes_bad_rows", "is 0 (0x0), not nan"},
                                                    {"skips_bad_rows", "(0x7a7a7a7a), not nan"},
                                                    {"spoils_all_rows", "is nan"},

                                                    {"hides_faults", "the status word is 0"},
                                                    {"swallows_nan", "is -100"}};
  for (const auto& flaw : findings) {
    CAPTURE(flaw.first);
    CHECK(verify(flaw.first).verdict == Verdict::passed);
    const harness::Outcome outcome = verify_on_bad_data("gather_twice", flaw.first);
    REQUIRE(outcome.verdict == Verdict::failed);
    CHECK_CONTAINS(outcome.findings.front(), flaw.second);
  }
}

TEST_CASE("the reference itself must show bad data") {
  const harness::Outcome outcome = verify_on_bad_data("gather_or_zero", "");
  REQUIRE(outcome.verdict == Verdict::failed);
  CHECK_CONTAINS(outcome.findings.front(), "the CPU reference: with index[");
  CHECK_CONTAINS(outcome.findings.front(), " or NaN");
}

TEST_CASE("a refusal is not a pass") {
  const harness::Outcome outcome = verify("refuses");
  REQUIRE(outcome.verdict == Verdict::unsupported);
  CHECK_CONTAINS(outcome.findings.front(), "this kernel takes no case");
}

TEST_CASE("kernels that no case reaches are reported") {
  const auto report =
      harness::verify_operation(faulty_registry(), "gather_twice", cpu, harness::Effort::full);
  CHECK(report.passed > 0);
  const auto is_unreached = [&](const std::string& kernel) {
    return std::ranges::any_of(report.unreached,
                               [&](const auto& name) { return name.find(kernel) != name.npos; });
  };
  CHECK(is_unreached("/refuses"));
  CHECK_FALSE(is_unreached("/right"));
}

TEST_CASE("the harness evaluates a manifest's arithmetic") {
  const harness::Numbers names{{"N", 130}, {"row_begin", 64}};
  CHECK(harness::evaluate("2 * N - row_begin / 3", names) == 239);
  CHECK(harness::evaluate("ceil_div(N, 128) * (1 + min(N, 2)) + max(1, N % 7)", names) == 10);
  CHECK(harness::evaluate("-N / 4", names) == -33);
  for (const char* bad : {"K", "N / 0", "(N", "N = 3", "pow(N, 2)", ""}) {
    CHECK_THROWS_AS(harness::evaluate(bad, names), Error);
  }
}

TEST_CASE("the harness tests a manifest's rules, except those that need a name with no value") {
  using Kind = registry::Symbol::Kind;
  const harness::Case call{.operation = "",
                           .dims = {{"N", 130}},
                           .words = {{"mode", "fast"}},
                           .numbers = {},
                           .reals = {},
                           .optionals = {"bias"}};
  const auto is_broken = [&](const char* rule) {
    harness::Declaration declaration;
    declaration.scope = {{"N", Kind::dimension, {}},
                         {"K", Kind::dimension, {}},
                         {"mode", Kind::word, {"slow", "fast"}},
                         {"bias", Kind::opaque, {}},
                         {"zero", Kind::opaque, {}}};
    declaration.rules.emplace_back(rule, registry::Place{}, declaration.scope);
    return harness::breaks_a_rule(declaration, call);
  };
  for (const char* kept :
       {"N >= 130 && N < 131", "mode == 'fast' && !has(zero)", "has(bias) == (N > 3)", "K == 1"})
    CHECK_FALSE(is_broken(kept));
  for (const char* broken : {"N <= 129 || mode != 'fast'", "has(bias) && has(zero)", "!has(bias)"})
    CHECK(is_broken(broken));
}

}  // namespace
}  // namespace qc::test
