// The costliest files that the limits let through to a parser, each with a fault at its very end.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <iostream>

#include "checkpoint/limits.hpp"
#include "helpers.hpp"

namespace qc::test {
namespace {

namespace limits = checkpoint::limits;
using limits::kMiB;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kInstrumented = true;
#else
constexpr bool kInstrumented = false;
#endif

std::string repeated(const std::string& piece, uint64_t count) {
  std::string text;
  text.reserve(piece.size() * count);
  for (uint64_t index = 0; index < count; ++index) text += piece;
  return text;
}

// Names that differ only at the end are the slowest to sort, and these are out of order.
std::string long_name(uint64_t index, size_t length) {
  const std::string digits = std::to_string(index * 7919 % 1000003);
  return std::string(length - digits.size(), 'n') + digits;
}

rusage usage_of_child(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) _exit(work() ? 0 : 1);
  int status = 0;
  rusage usage{};
  REQUIRE(wait4(child, &status, 0, &usage) == child);
  CHECK(status == 0);
  return usage;
}

double processor_seconds(const rusage& usage) {
  return static_cast<double>(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
         static_cast<double>(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

// Both steps run in children, so that making the files does not count towards opening them. Time is
// the least processor time of a few tries, which a busy machine stretches least.
void check_cheap_refusal(const std::string& cause,
                         const std::function<void(const std::filesystem::path&)>& write) {
  if (kInstrumented) return skip("a sanitizer multiplies time and memory");
  CAPTURE(cause);
  const ScratchFolder folder;
  usage_of_child([&] { return write(folder / "file"), true; });
  const auto refused = [&] {
    const std::string message = open_refusal(folder / "file");
    const bool expected = message.find(cause) != std::string::npos && message.size() < 1000;
    if (!expected) std::cerr << message.substr(0, 1000) << '\n';
    return expected;
  };
  const rusage usage = usage_of_child(refused);
  double seconds = processor_seconds(usage);
  for (int again = 0; again < 4 && seconds > 0.5; ++again)
    seconds = std::min(seconds, processor_seconds(usage_of_child(refused)));
  const double megabytes = static_cast<double>(usage.ru_maxrss) * 1024 / 1e6;
  std::cout << seconds << " s, " << megabytes << " MB: " << cause << std::endl;
  CHECK(seconds < 1);
  CHECK(megabytes < 100);
}

void check_cheap_file(const std::string& cause, const std::function<std::string()>& content) {
  check_cheap_refusal(cause, [&](const std::filesystem::path& path) { write_file(path, content()); });
}

void check_cheap_header(const std::string& cause, const std::function<std::string()>& header) {
  check_cheap_file(cause, [&] { return safetensors_file(header()); });
}

std::string gguf_with_array(uint32_t type, uint64_t size, const std::string& element) {
  GgufWriter file;
  return file.key("k", kArray, file.array(type, size, repeated(element, size))).key("last", 99, "").bytes();
}

}  // namespace

TEST_SUITE_BEGIN("bounds");

TEST_CASE("hostile GGUF files are refused within a second and 100 MB") {
  const GgufWriter w;
  constexpr uint64_t kRoom = limits::kGgufHeaderBytes - 100;
  check_cheap_file("unknown value type", [&] { return gguf_with_array(kBool, kRoom, "\x01"); });
  check_cheap_file("unknown value type", [&] { return gguf_with_array(kString, kRoom / 8, w.text("")); });
  check_cheap_file("unknown value type",
                   [&] { return gguf_with_array(kArray, kRoom / 12, w.array(kU8, 0)); });
  check_cheap_file("the header is over the limit",
                   [&] { return gguf_with_array(kString, 1500000, w.text(std::string(72, 'x'))); });
  check_cheap_file("the nesting of arrays", [&] {
    return GgufWriter().key("k", kArray, repeated(w.array(kArray, 1), 1000000)).bytes();
  });
  check_cheap_file("the tensor count is 3000000", [] {
    return GgufWriter{.tensor_count = 3000000, .records = repeated(std::string(24, '\0'), 3000000)}.bytes();
  });
  check_cheap_file("it may be truncated", [] {
    GgufWriter file;
    for (uint64_t index = 0; index < limits::kGgufKeys; ++index) file.key(long_name(index, 430), kU8, "1");
    for (uint64_t index = 1; index < limits::kGgufTensors; ++index) {
      file.record(long_name(index, limits::kGgufNameBytes), {0, 1, 1, 1}, kTypeF32, 0);
    }
    return file.record("last", {1}, kTypeF32, 0).bytes();
  });
}

TEST_CASE("hostile safetensors headers are refused within a second and 100 MB") {
  constexpr uint64_t kRoom = limits::kSafetensorsHeaderBytes - 100;
  check_cheap_header("the header's length is 100000000", [] { return "{" + repeated("   ", 33333333); });
  check_cheap_header("the nesting of the JSON", [] { return R"({"t":{"x":)" + std::string(kRoom, '['); });
  check_cheap_header("invalid JSON", [] { return "{" + std::string(kRoom, '\n') + "x"; });
  check_cheap_header("invalid JSON", [] { return "{\"" + std::string(kRoom, 'a'); });
  check_cheap_header("the length of a JSON string", [] { return "{\"" + std::string(kRoom, 'a') + '"'; });
  check_cheap_header("unknown values", [] { return R"({"t":{"x":[)" + repeated("0,", kRoom / 2); });
  check_cheap_header("the key count",
                     [] { return R"({"__metadata__":{)" + repeated(R"("":"",)", kRoom / 6); });
  check_cheap_header("invalid JSON", [] {
    return R"({"__metadata__":{)" +
           repeated(R"("k":")" + std::string(4 * kMiB - 64, 'v') + "\",", kRoom / (4 * kMiB)) + "\"" +
           std::string(4 * kMiB - 64, 'k');
  });
  check_cheap_header("the tensor count", [] {
    const std::string key = R"("":")" + std::string(140, 'v') + '"';
    return R"({"__metadata__":{)" + repeated(key + ",", limits::kMetadataKeys - 1) + key + "}," +
           repeated(R"("":{"dtype":"U8","shape":[0],"data_offsets":[0,0]},)", limits::kTensors + 1);
  });
}

TEST_CASE("hostile shard indexes are refused within a second and 100 MB") {
  check_cheap_file("the size of a shard index", [] { return "{" + std::string(100 * kMiB, ' '); });
  check_cheap_file("outside weight_map",
                   [] { return R"({"x":[)" + repeated("1e9,", limits::kIndexBytes / 4 - 4); });
  check_cheap_refusal("is not in its shard", [](const std::filesystem::path& index) {
    constexpr uint64_t kShards = 64;
    std::string map = R"({"weight_map":{)";
    for (uint64_t shard = 0; shard < kShards; ++shard) {
      SafetensorsWriter file;
      for (uint64_t tensor = shard + 1; tensor < limits::kTensors; tensor += kShards) {
        file.tensor(long_name(tensor, 76), "U8", "[0]", "");
        map += "\"" + long_name(tensor, 76) + "\":\"shard-no-" + std::to_string(shard) + "\",";
      }
      write_file(index.parent_path() / ("shard-no-" + std::to_string(shard)), file.bytes());
    }
    write_file(index, map + R"("last":"shard-no-0"}})");
  });
}

TEST_SUITE_END();

}  // namespace qc::test
