// Every registered kernel through the harness.
#include "devices.hpp"
#include "harness/format_checks.hpp"
#include "harness/suite.hpp"

#include <iostream>

namespace qc::test {
namespace {

using harness::Effort;

// One fault usually fails many cases. A spread of them says more than the first few.
void report_failures(const std::vector<std::string>& failures) {
  constexpr size_t most_shown = 12;
  const size_t step = failures.size() / most_shown + 1;
  std::string shown;
  for (size_t i = 0; i < failures.size(); i += step) shown += '\n' + failures[i];
  CHECK_MESSAGE(failures.empty(), failures.size(), " cases failed, among them:", shown);
}

harness::Scope chosen_scope(Device device, Effort effort, bool has_bad_data) {
  harness::Scope scope;
  scope.has_bad_data = has_bad_data;
  scope.formats = words_of("QUIXICORE_TEST_FORMATS");
  for (const std::string& name : scope.formats)
    REQUIRE_NOTHROW(static_cast<void>(registry().describe(QC_FORMAT, name.c_str())));
  // The formats share the CPU's code. These have planes, regions and int8 products among them.
  if (has_bad_data && device.type == QC_CPU && scope.formats.empty())
    scope.formats = {"bitnet", "fp8_raw", "nvfp4", "q4_K"};
  scope.skipped_variants = words_of("QUIXICORE_TEST_SKIPPED_VARIANTS");
  // A sanitizer's report, or its silence, then follows the case that caused it.
  if (effort == Effort::smoke && device.type != QC_CPU)
    scope.begin_case = [](const std::string& description) { std::cout << description << std::endl; };
  return scope;
}

void verify(const std::string& operation, Device device, Effort effort, bool has_bad_data) {
  const auto start = std::chrono::steady_clock::now();
  const harness::Report report = harness::verify_operation(registry(), operation, device, effort,
                                                           chosen_scope(device, effort, has_bad_data));
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  std::cout << operation << ": " << report.passed << " passed";
  for (const auto& [variant, count] : report.passed_by_variant)
    std::cout << " (" << variant << ' ' << count << ')';
  std::cout << ", " << report.unsupported << " unsupported, " << report.failures.size() << " failed, in "
            << elapsed.count() << " s" << std::endl;
  report_failures(report.failures);
  for (const std::string& kernel : report.unreached) FAIL_CHECK(kernel, " passed no case");
}

void verify_all(Device device, Effort effort, bool has_bad_data) {
  REQUIRE_FALSE(formats_with("qgemm", device).empty());
  for (const std::string& operation : registry().list(QC_OPERATION)) {
    SUBCASE(operation.c_str()) { verify(operation, device, effort, has_bad_data); }
  }
}

ON_BOTH_DEVICES("every kernel agrees with the reference") {
  verify_all(device, harness::usual_effort(device, false), false);
}

ON_BOTH_DEVICES("every kernel shows bad data in its outputs") {
  verify_all(device, harness::usual_effort(device, true), true);
}

QC_ON_BOTH_DEVICES(smoke, "every kernel runs in memory of the exact size", "cpu", "gpu_smoke") {
  verify_all(device, Effort::smoke, false);
}

TEST_CASE("bad data leads no kernel outside its memory" * doctest::test_suite("gpu_smoke")) {
  if (const auto found = gpu()) verify_all(*found, Effort::smoke, true);
}

TEST_CASE("every format passes the checks that take no kernel on trust") {
  for (const host::FormatInfo& format : formats_with("dequantize", cpu)) {
    for (const harness::FormatCheck& check : harness::format_checks()) {
      INFO(format.name, ": ", std::string(check.name));
      CHECK_NOTHROW(check.run(registry(), format));
    }
  }
}

TEST_CASE("the cases of each operation cover every choice, optional tensor and layout") {
  for (const std::string& operation : registry().list(QC_OPERATION)) {
    CAPTURE(operation);
    const harness::Declaration declaration = harness::read_declaration(registry(), operation);
    const std::string format = declaration.format_attributes.empty() ? "" : registry().list(QC_FORMAT).at(0);
    auto cases = harness::standard_cases(registry(), declaration, format, Effort::full);
    for (const std::string& own : declaration.own_formats) {
      const auto more = harness::standard_cases(registry(), declaration, own, Effort::full);
      cases.insert(cases.end(), more.begin(), more.end());
    }
    const auto some = [&](auto holds) { return std::any_of(cases.begin(), cases.end(), holds); };
    for (const harness::Choice& choice : declaration.choices) {
      if (harness::tunings(declaration)[0].contains(choice.name)) continue;
      for (const std::string& value : choice.values) {
        CHECK_MESSAGE(some([&](const auto& call) { return call.words.at(choice.name) == value; }), value);
      }
    }
    for (const harness::Parameter& parameter : declaration.parameters) {
      CAPTURE(parameter.name);
      if (parameter.optional) {
        CHECK(some([&](const auto& call) { return call.optionals.contains(parameter.name); }));
        CHECK(some([&](const auto& call) { return !call.optionals.contains(parameter.name); }));
      }
      if (!parameter.is_weights || parameter.layout) continue;
      for (const Layout layout : layouts)
        CHECK(some([&](const auto& call) { return call.layout == layout; }));
    }
  }
}

}  // namespace
}  // namespace qc::test
