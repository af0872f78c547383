#include "stage.hpp"

#include <chrono>
#include <cstdlib>
#include <ctime>

using namespace qc;
using namespace qc::test;

namespace {

thread_local uint64_t allocations = 0;

qc_status do_nothing(const void* /*state*/, const qc_call* /*call*/) { return QC_OK; }

// The best of several, in the lesser of elapsed and processor time, so that a busy machine does not fail the
// test.
double least_seconds(int repeats, const std::function<void()>& work) {
  double least = 1e9;
  for (int i = 0; i < repeats; ++i) {
    const auto began = std::chrono::steady_clock::now();
    const std::clock_t start = std::clock();
    work();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - began;
    least = std::min({least, elapsed.count(), static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC});
  }
  return least;
}

bool can_time() {
#if defined(NDEBUG) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  return true;
#else
  skip("timing needs a release build without sanitizers");
  return false;
#endif
}

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

struct RealDeclarations : Stage {
  RealDeclarations() {
    write_file(folder / "weights.yaml", read_file(QUIXICORE_SOURCE_DIR "/manifests/weights.yaml"));
  }
};

struct IdleQgemm : RealDeclarations {
  void run(int times) const {
    const qc_arg args[] = {qc_arg_tensor("x", &x), qc_arg_weights("w", &w), qc_arg_tensor("y", &y)};
    for (int i = 0; i < times; ++i) check(qc_run(plan.get(), args, 3, &launch));
  }

  Registry registry = (toy({.device = QC_CUDA, .run = do_nothing}), open());
  Weights w = placed(registry.weights("toy", 4096, 4096, cuda(), Layout::prepared));
  Tensor x = tensor(QC_F16, {4, 4096}, cuda());
  Tensor y = tensor(QC_F16, {4, 4096}, cuda());
  Plan plan = registry.plan("qgemm", cuda(), {{"x", x}, {"w", w}});
  Launch launch;
};

}  // namespace

// The core's allocations come here too. Not inlined, or g++ takes free() for a mismatch with new.
[[gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes == 0 ? 1 : bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes == 0 ? 1 : bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

TEST_CASE_FIXTURE(IdleQgemm, "a run allocates nothing, even the first") {
  const uint64_t before = allocations;
  run(3);
  const uint64_t after_runs = allocations;
  qc_plan_describe(plan.get());
  const uint64_t after_describing = allocations;
  CHECK(after_runs == before);
  CHECK(after_describing > after_runs);  // so the count does see the core
}

TEST_SUITE("speed") {
  TEST_CASE_FIXTURE(IdleQgemm, "a run adds under a microsecond") {
    if (!can_time()) return;
    constexpr int runs = 20000;
    const double nanoseconds = least_seconds(20, [&] { run(runs); }) / runs * 1e9;
    MESSAGE("qc_run of qgemm: ", nanoseconds, " ns");
    CHECK(nanoseconds < 1000);
  }

  TEST_CASE_FIXTURE(RealDeclarations, "opening 40 formats and 120 operations takes under 50 ms") {
    if (!can_time()) return;
    write_file(folder / "libqc_q4_0.so", "");
    const std::string format = read_file(QUIXICORE_PLUGIN_DIR "/q4_0.yaml");
    for (int i = 0; i < 40; ++i) {
      const std::string name = "format" + std::to_string(i);
      write_file(folder / (name + ".yaml"),
                 replaced(replaced(format, "q4_0:", name + ":"), "name: q4_0", "name: " + name));
    }
    // Each family is a renamed copy of the hard cases, which are longer than the average operation.
    const std::string family = read_file(QUIXICORE_SOURCE_DIR "/tests/core/manifests/hard_cases.yaml");
    const Registry originals({QUIXICORE_SOURCE_DIR "/tests/core/manifests"}, QC_OPEN_NAMED_FOLDERS_ONLY);
    const Strings names = json_column(originals.describe(QC_PLUGIN, "hard_cases"), "/operations");
    for (int i = 0; i < 12; ++i) {
      const std::string suffix = std::to_string(i);
      std::string text = replaced(replaced(family, "hard_cases", "family" + suffix), "aliases:", "#");
      std::string kernels = "library: libqc_q4_0.so\nabi: 1\nkernels:\n";
      for (const std::string& name : names) {
        text = replaced(text, "\n  " + name + ":", "\n  " + name + suffix + ":");
        kernels += "  - {operation: " + name + suffix + ", devices: [cpu, cuda]}\n";
      }
      write_file(folder / ("family" + suffix + ".yaml"), text + kernels);
    }
    const Registry registry = open();
    REQUIRE(json_at(registry.describe(QC_DISCOVERY), "/problems") == "[]");
    REQUIRE(registry.list(QC_FORMAT).size() == 40);
    REQUIRE(registry.list(QC_OPERATION).size() >= 120);
    const double milliseconds = least_seconds(40, [&] { static_cast<void>(open()); }) * 1e3;
    MESSAGE("qc_open: ", milliseconds, " ms");
    CHECK(milliseconds < 50);
  }

  TEST_CASE_FIXTURE(RealDeclarations,
                    "opening and describing take a time that is linear in the number of manifests") {
    if (!can_time()) return;
    write_file(folder / "libqc_q4_0.so", "");
    const std::string format = read_file(QUIXICORE_PLUGIN_DIR "/q4_0.yaml");
    int written = 0;
    const auto seconds_for_each = [&](int count) {
      for (; written < count; ++written) {
        const std::string name = "format" + std::to_string(written);
        write_file(folder / (name + ".yaml"),
                   replaced(replaced(format, "q4_0:", name + ":"), "name: q4_0", "name: " + name));
      }
      const std::clock_t start = std::clock();
      const Registry registry = open();
      for (const qc_subject subject : {QC_FORMAT, QC_PLUGIN, QC_OPERATION}) {
        for (const std::string& name : registry.list(subject))
          static_cast<void>(registry.describe(subject, name.c_str()));
      }
      return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / count;
    };
    const double among_few = seconds_for_each(250);
    CHECK(seconds_for_each(4000) < 2 * among_few);
  }
}
