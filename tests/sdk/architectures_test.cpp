#include "architectures.hpp"

#include "support/support.hpp"

namespace qc::sdk::detail {
namespace {

TEST_CASE("a GPU runs the newest binary of its family, or else the newest PTX that is no newer than it") {
  for (const auto& [gpu, code] : {std::pair{75, 0}, {80, 80}, {89, 80}, {90, 90}, {100, 80}, {120, 80}})
    CHECK(arch_that_serves("80 90a-real", gpu) == code);
  for (const auto& [gpu, code] : {std::pair{80, 0}, {89, 0}, {90, 90}, {100, 0}})
    CHECK(arch_that_serves("90a-real", gpu) == code);
  CHECK(arch_that_serves("80-real", 86) == 80);
  CHECK(arch_that_serves("80-real", 90) == 0);
  CHECK(arch_that_serves("86 89", 80) == 0);
  CHECK(arch_that_serves("80-real 86-virtual", 89) == 80);
  CHECK(arch_that_serves("80 100", 120) == 100);
  CHECK(arch_that_serves("100f", 103) == 100);
  CHECK(arch_that_serves("100f", 120) == 0);
}

}  // namespace
}  // namespace qc::sdk::detail
