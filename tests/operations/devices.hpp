// What the operation tests share: the registry, the devices, and cases that run on both.
#pragma once

#include "common/stream.hpp"
#include "common/weights.hpp"
#include "support/support.hpp"

#include <array>
#include <set>

namespace qc::test {

const Registry& registry();

// Skips the case when there is none.
std::optional<Device> gpu();

// Those of an environment variable.
std::set<std::string> words_of(const char* variable);

// Every format, or those in QUIXICORE_TEST_FORMATS, that has a kernel for the operation there. Fails when
// there is none.
std::vector<host::FormatInfo> formats_with(const char* operation, Device device);

// The smallest shape of whole blocks that holds these extents.
host::WeightShape fit(const host::FormatInfo& format, host::WeightShape shape);

// Seeded normal weights, canonical and on the CPU.
host::OwnedWeights normal_weights(const host::FormatInfo& format, host::WeightShape shape, uint64_t seed,
                                  float sigma = 0.02F);

host::OwnedWeights place(const host::OwnedWeights& canonical, Device device, Layout layout);

inline constexpr std::array layouts{Layout::canonical, Layout::prepared};
inline constexpr std::array<qc_dtype, 3> float_dtypes{QC_F16, QC_BF16, QC_F32};
std::string name_of(Layout layout);
std::string name_of(qc_dtype dtype);

// Empty when they are equal, or else the first difference. CHECK would print neither usefully.
std::string difference(std::span<const uint8_t> actual, std::span<const uint8_t> expected, size_t width = 1);

struct Fault {
  uint32_t status_word = 0;
  std::string error;  // empty when the run returned QC_OK
};

// Runs an operation whose data may be invalid.
Fault run_for_fault(const char* operation, Device device, Args args);

}  // namespace qc::test

#define CHECK_SAME_BYTES(...) CHECK(qc::test::difference(__VA_ARGS__) == "")

#define QC_ON_BOTH_DEVICES(body, name, cpu_suite, gpu_suite)                   \
  static void body(qc::Device device);                                         \
  TEST_CASE(name " (cpu)" * doctest::test_suite(cpu_suite)) { body(qc::cpu); } \
  TEST_CASE(name " (gpu)" * doctest::test_suite(gpu_suite)) {                  \
    if (const auto found = qc::test::gpu()) body(*found);                      \
  }                                                                            \
  static void body(qc::Device device)

// Two cases with one body, which has the parameter `device`.
#define ON_BOTH_DEVICES(name) QC_ON_BOTH_DEVICES(DOCTEST_ANONYMOUS(on_device_), name, "cpu", "gpu")
#define WITH_DATA_ON_BOTH_DEVICES(name) \
  QC_ON_BOTH_DEVICES(DOCTEST_ANONYMOUS(on_device_), name, "data", "gpu_data")
