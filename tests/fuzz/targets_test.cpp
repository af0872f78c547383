// Keeps the fuzz targets working, on seeded damage. An input that scripts/fuzz finds becomes a case here.
#include "targets.hpp"

#include "common/numbers.hpp"
#include "support/support.hpp"

namespace qc::test {
namespace {

// Swaps in other bytes of the same part, which keeps it close to valid.
void try_damaged(void (*target)(std::string_view), const std::string& whole, int64_t part_bytes) {
  for (uint64_t seed = 0; seed < 1500; ++seed) {
    CAPTURE(seed);
    host::Random random(seed);
    std::string input = whole;
    for (uint64_t change = 0; change < seed % 3; ++change) {
      const char other = whole[random.below(part_bytes)];
      input[random.below(part_bytes)] = other;
    }
    CHECK_NOTHROW(target(input));
  }
}

const std::filesystem::path kSources = QUIXICORE_SOURCE_DIR;

TEST_CASE("a damaged model is refused, or converts to a file that opens") {
  const std::string file = read_file(kSources / "tests/python/version1.safetensors");
  const auto header_bytes = static_cast<int64_t>(file.find("]}}"));
  REQUIRE(header_bytes > 0);
  try_damaged(fuzz::safetensors, file, header_bytes);
  try_damaged(fuzz::model, std::string("{}\0", 3) + file, header_bytes);
}

TEST_CASE("a damaged manifest is refused or indexed") {
  const std::string text = read_file(kSources / "manifests/norms.yaml");
  try_damaged(fuzz::manifest, text, std::ssize(text));
}

}  // namespace
}  // namespace qc::test
