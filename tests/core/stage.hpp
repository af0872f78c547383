// A scratch plugin folder, and plugins whose kernels are functions of the test program.
#pragma once

#include "json.hpp"
#include "support/support.hpp"

#include <quixicore/plugin.h>
#include <quixicore/quixicore.hpp>

#include <deque>
#include <functional>
#include <map>

namespace qc::test {

using Strings = std::vector<std::string>;

inline constexpr uint32_t kLayoutTag = 7;

// The table that the core gave the puppets. Needs one to have been loaded.
const qc_host& host();

// Asks about every argument, and then records each run in seen().
qc_status plan_and_ask_all(const qc_planning* planning, qc_planned* planned);
qc_status plan_and_ask_nothing(const qc_planning* planning, qc_planned* planned);
qc_status record_run(const void* state, const qc_call* call);

// What the kernel got in this thread's latest recorded run: "4", "none", "f16 [4, 64] by [64, 1]".
std::string seen(const std::string& name);

struct KernelSpec {
  const char* operation = "qgemm";
  int32_t device = QC_CPU;
  const char* format = nullptr;
  const char* name = nullptr;
  const char* keys = "";  // more of its manifest entry
  decltype(qc_kernel::plan) plan = plan_and_ask_all;
  decltype(qc_kernel::run) run = record_run;
};

// A plugin and its manifest, built up side by side. A test may then spoil either.
class Puppet {
 public:
  Puppet(const std::filesystem::path& folder, const char* name);
  Puppet(const Puppet&) = delete;
  Puppet& operator=(const Puppet&) = delete;

  // Prepared weights pad their rows to a multiple of 16.
  qc_format& add_format(const char* name, int64_t block_length = 32, int64_t block_bytes = 18,
                        const std::string& keys = "", const std::vector<const char*>& planes = {});
  qc_kernel& add_kernel(const KernelSpec& spec);
  void add_interface(const char* name, const void* functions);

  void write_manifest() const;
  void refuse_to_start() const;
  [[nodiscard]] int times_entered() const;

  qc_plugin table{};
  std::string more_yaml;

 private:
  std::filesystem::path manifest_;
  void* library_;
  std::string head_, formats_yaml_, kernels_yaml_, interfaces_yaml_;
  std::deque<qc_format> formats_;
  std::deque<std::vector<const char*>> planes_;
  std::deque<qc_kernel> kernels_;
  std::deque<qc_offer> offers_;
  std::vector<const qc_format*> format_pointers_;
  std::vector<const qc_kernel*> kernel_pointers_;
  std::vector<const qc_offer*> offer_pointers_;
};

// Holds tests/core/manifests/weights.yaml from the start.
struct Stage {
  Stage();

  Puppet& puppet(const char* name) { return puppets.emplace_back(folder.path(), name); }
  // A plugin "toy" with the format "toy" (32 weights in 18 bytes) and this kernel for it.
  Puppet& toy(KernelSpec kernel = {});
  // One of tests/core/manifests, and one of the libraries built from tests/core/plugins.
  void copy_manifest(const char* name) const;
  void copy_library(const char* name, const char* as) const;
  [[nodiscard]] Registry open() const;

  ScratchFolder folder;
  std::deque<Puppet> puppets;
};

// The core never follows a data pointer, so these get addresses that are far apart and have no memory.
void* unused_address();
Tensor tensor(qc_dtype dtype, std::initializer_list<int64_t> shape, Device device = cpu);
Tensor strided(Tensor tensor, std::initializer_list<int64_t> strides);
Tensor moved(Tensor tensor, int64_t bytes);
Weights placed(Weights weights);

std::string show(const qc_tensor& tensor);
bool is_mapped(const std::filesystem::path& library);

// The status and message of the Error that `action` throws.
std::pair<qc_status, std::string> outcome_of(const std::function<void()>& action);

}  // namespace qc::test

#define CHECK_REFUSED(status, part, ...)                                                \
  do {                                                                                  \
    const auto outcome = qc::test::outcome_of([&] { static_cast<void>(__VA_ARGS__); }); \
    CHECK_MESSAGE(outcome.first == qc_status{status}, outcome.second);                  \
    CHECK_CONTAINS(outcome.second, part);                                               \
  } while (false)
