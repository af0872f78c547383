// Truncation at every length, and seeded mutation.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <random>

#include "helpers.hpp"

namespace qc::test {
namespace {

// Memory that ends at an unreadable page, so that reading one byte too many is a crash in any build.
class FencedBytes {
 public:
  FencedBytes()
      : memory_(static_cast<char*>(
            mmap(nullptr, 2 * kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
    REQUIRE(mprotect(memory_ + kSize, kSize, PROT_NONE) == 0);
  }
  ~FencedBytes() { munmap(memory_, 2 * kSize); }
  FencedBytes(const FencedBytes&) = delete;
  FencedBytes& operator=(const FencedBytes&) = delete;

  std::string_view hold(const std::string& bytes) {
    char* start = memory_ + kSize - bytes.size();
    std::copy(bytes.begin(), bytes.end(), start);
    return {start, bytes.size()};
  }

 private:
  static constexpr size_t kSize = 65536;
  char* memory_;
};

void visit_deeply(const checkpoint::Value& value) {
  if (const auto* array = std::get_if<checkpoint::Array>(&value)) array->for_each(visit_deeply);
}

// Whatever is accepted must be readable to its end, and lie within the file.
void check_accepted(const checkpoint::Source& source, const checkpoint::Header& header) {
  for (const auto& entry : header.metadata) REQUIRE_NOTHROW(visit_deeply(entry.value));
  for (const auto& tensor : header.tensors) {
    REQUIRE(tensor.data.size() == checkpoint::stored_bytes(*tensor.type, tensor.shape).value());
    REQUIRE(tensor.data.data() >= source.bytes.data() + header.bytes);
    REQUIRE(tensor.data.data() + tensor.data.size() <= source.bytes.data() + source.bytes.size());
  }
}

std::string parse_refusal(std::string_view bytes) {
  const checkpoint::Source source = source_of(bytes);
  return refusal([&] {
    const checkpoint::Content content = recognize(source);
    if (content == checkpoint::Content::gguf) check_accepted(source, parse_gguf(source));
    if (content == checkpoint::Content::safetensors) check_accepted(source, parse_safetensors(source));
    if (content == checkpoint::Content::shard_index)
      parse_shard_index(source, [](const auto& entry) { REQUIRE(!entry.shard.empty()); });
  });
}

std::vector<std::string> whole_files() {
  return {
      sample_gguf().bytes(), sample_gguf(true).bytes(), sample_safetensors().bytes(),
      R"({"metadata": {"total_size": 2}, "weight_map": {"a": "one.safetensors", "b": "two.safetensors"}})"};
}

std::string mutated(std::string bytes, std::mt19937_64& random) {
  constexpr uint64_t kExtremes[] = {
      0, 1, 9, UINT32_MAX, uint64_t{1} << 32, INT64_MAX, uint64_t{1} << 63, UINT64_MAX};
  constexpr std::string_view kSyntax = "{}[]\",:-.e0123456789\\";
  for (uint64_t edits = 1 + random() % 3; edits > 0; --edits) {
    const size_t at = random() % (bytes.size() - 8);
    switch (random() % 5) {
      case 0:
        bytes[at] = static_cast<char>(bytes[at] ^ 1 << random() % 8);
        break;
      case 1:
        bytes[at] = kSyntax[random() % kSyntax.size()];
        break;
      case 2:
        std::memcpy(&bytes[at], &kExtremes[random() % std::size(kExtremes)], 8);
        break;
      case 3:
        bytes.erase(at, 1 + random() % 4);
        break;
      default:
        bytes.insert(at, bytes.substr(random() % bytes.size(), 12));
    }
  }
  return bytes;
}

}  // namespace

TEST_CASE("a file cut at any length is refused with its name and an offset") {
  FencedBytes fenced;
  for (const std::string& file : whole_files()) {
    REQUIRE(parse_refusal(fenced.hold(file)) == "accepted");
    for (size_t length = 0; length < file.size(); ++length) {
      CAPTURE(length);
      CHECK_CONTAINS(parse_refusal(fenced.hold(file.substr(0, length))), "sample: offset ");
    }
  }
}

TEST_CASE("a mutated file is refused, or is consistent") {
  FencedBytes fenced;
  std::mt19937_64 random(7);
  constexpr int kRounds = 10000;
  for (const std::string& file : whole_files()) {
    int accepted = 0;
    for (int round = 0; round < kRounds; ++round) {
      CAPTURE(round);
      const std::string outcome = parse_refusal(fenced.hold(mutated(file, random)));
      if (outcome == "accepted") {
        ++accepted;
      } else {
        CHECK_CONTAINS(outcome, "sample: offset ");
      }
    }
    CHECK(accepted > 0);
    CHECK(accepted < kRounds / 2);
  }
}

}  // namespace qc::test
