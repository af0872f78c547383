// Writing a plugin in C++. A kernel is a class that is constructed when planned and then run:
//
//   struct Negate : qc::sdk::Kernel {
//     explicit Negate(const Planning& planning) : x(planning.slot("x")), y(planning.slot("y")) {}
//     void run(const Call& call) const override { ... }
//     Slot x, y;
//   };
//   QC_PLUGIN(plugin) { plugin.add<Negate>("negate", QC_CPU); }
//
// Throw qc::Error to fail; it never crosses the plugin's boundary.
#pragma once

#include <quixicore/plugin.h>
#include <quixicore/types.hpp>

#include <deque>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace qc::sdk {

// The core's functions.
const qc_host& host();

// Throws the core's last error unless the status is QC_OK.
void check_host(qc_status status);

// Turns the exception being handled into a status and a message.
qc_status report_exception() noexcept;

// Runs `body` at the C boundary.
template <class Body>
qc_status guarded(Body body) noexcept {
  try {
    body();
    return QC_OK;
  } catch (...) {
    return report_exception();
  }
}

// Kernels count rows, columns and tokens in 32 bits, with room to round up; offsets have 64.
inline constexpr int64_t largest_extent = 1 << 29;

// Where an argument is in every call of one plan.
struct Slot {
  uint32_t index = 0;
};

// Asking about an argument promises to honour it; the core refuses those that a kernel never asked about.
class Planning {
 public:
  explicit Planning(const qc_planning& planning) : raw_(planning) {}

  [[nodiscard]] Slot slot(const char* name) const;
  // QC_ARG_NONE when the plan has no value for it.
  [[nodiscard]] qc_arg value(const char* name) const;
  // A dimension's size or bound, or an int or bool attribute.
  [[nodiscard]] int64_t integer(const char* name) const;
  // The same, refused above largest_extent.
  [[nodiscard]] int32_t extent(const char* name) const;
  [[nodiscard]] double real(const char* name) const;
  [[nodiscard]] std::string text(const char* name) const;
  [[nodiscard]] qc_dtype dtype(const char* name) const;

  [[nodiscard]] const qc_planning& raw() const { return raw_; }

 private:
  const qc_planning& raw_;
};

class Call {
 public:
  explicit Call(const qc_call& call) : raw_(call) {}

  [[nodiscard]] const qc_arg& operator[](Slot slot) const { return raw_.values[slot.index]; }
  [[nodiscard]] int64_t integer(Slot slot) const { return (*this)[slot].value.integer; }
  [[nodiscard]] double real(Slot slot) const { return (*this)[slot].value.real; }

  // These three give null for an argument that was left out, or given as a number.
  [[nodiscard]] const qc_tensor* tensor(Slot slot) const {
    return (*this)[slot].kind == QC_ARG_TENSOR ? (*this)[slot].value.tensor : nullptr;
  }
  [[nodiscard]] const qc_weights* weights(Slot slot) const {
    return (*this)[slot].kind == QC_ARG_WEIGHTS ? (*this)[slot].value.weights : nullptr;
  }
  template <class T>
  [[nodiscard]] T* data(Slot slot) const {
    return tensor(slot) != nullptr ? static_cast<T*>(tensor(slot)->data) : nullptr;
  }

  [[nodiscard]] const qc_launch& launch() const { return *raw_.launch; }

 private:
  const qc_call& raw_;
};

class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  // Called from any number of threads at once. On a GPU it only enqueues.
  virtual void run(const Call& call) const = 0;

  // Set while planning. The last two are for `quixi explain`.
  uint64_t workspace_bytes = 0;
  std::string variant;
  std::string reason;
};

// Collects what a plugin registers. All strings and tables must live as long as the process.
class Plugin {
 public:
  template <class K>
  void add(const char* operation, int32_t device_type, const char* format = nullptr,
           const char* name = nullptr) {
    add_kernel({QC_KERNEL_SIZE, device_type, operation, format, name, &plan<K>, nullptr, nullptr});
  }
  void add_format(const qc_format& format);
  void offer(const char* name, const void* table);

  // What QC_PLUGIN calls.
  static const qc_plugin* enter(const qc_host* core, const char* name, void (*describe)(Plugin&)) noexcept;

 private:
  template <class K>
  static qc_status plan(const qc_planning* planning, qc_planned* planned) {
    return guarded([&] { adopt(std::make_unique<K>(Planning(*planning)), *planned); });
  }
  static void adopt(std::unique_ptr<Kernel> kernel, qc_planned& planned);
  void add_kernel(qc_kernel kernel);

  // Deques keep their elements in place.
  std::deque<qc_kernel> kernels_;
  std::deque<qc_format> formats_;
  std::deque<qc_offer> offers_;
};

// Registers the plugin's format and all that the SDK builds from it. Only a format plugin that has
// sources of its own calls this, in its QC_PLUGIN.
void add_format_operations(Plugin& plugin);

}  // namespace qc::sdk

// Defines the plugin's one exported symbol. quixicore_add_plugin() supplies QC_PLUGIN_NAME.
#define QC_PLUGIN(plugin)                                                    \
  static void qc_describe_plugin(qc::sdk::Plugin&);                          \
  extern "C" QC_API const qc_plugin* qc_plugin_entry(const qc_host* host) {  \
    return qc::sdk::Plugin::enter(host, QC_PLUGIN_NAME, qc_describe_plugin); \
  }                                                                          \
  static void qc_describe_plugin(qc::sdk::Plugin&(plugin))
