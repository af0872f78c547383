// What the two opaque handles of quixicore.h hold.
#pragma once

#include "loader.hpp"

#include <memory>
#include <mutex>

namespace qc::core {

// The weight format that a format attribute names.
struct FormatUse {
  registry::Declared<registry::Format> declared;  // null for an absent attribute, or one of its own words
  const qc_format* code = nullptr;                // loaded when the operation takes prepared weights
  std::string load_failure;
};

// A request, checked and with its defaults filled in.
struct Settings {
  const registry::Operation* operation = nullptr;
  qc_device device{};
  std::vector<qc_arg> values;      // by slot; dimensions and attributes only
  std::vector<FormatUse> formats;  // by slot
  registry::Bindings sizes;        // all that the request said, with each bound as its dimension's value
  registry::Bindings start;        // what a run knows before it reads its arguments
  registry::Mask required = 0;     // what each run must pass
  registry::Mask unplanned = 0;    // what no run may need
  registry::Mask unshaped = 0;     // dimensions that are in no shape
  registry::Mask unusual = 0;  // optional tensors and non-default attributes, which the kernel must ask about
  std::vector<const registry::Rule*> open_rules;

  // Of the attribute that selects kernels; null when there is none.
  [[nodiscard]] const char* format() const {
    const auto& slot = operation->format_slot;
    return slot && values[*slot].kind == QC_ARG_STRING ? values[*slot].value.string : nullptr;
  }
};

struct Candidate {
  const registry::Kernel* kernel = nullptr;
  std::string reason;
};

// A kernel and the state it planned.
struct ReadyKernel {
  const registry::Kernel* kernel = nullptr;
  const qc_kernel* code = nullptr;
  std::shared_ptr<void> state;
  uint64_t workspace_bytes = 0;
  std::string variant;
  std::string reason;
  registry::Mask asked = 0;
};

}  // namespace qc::core

struct qc_registry : std::enable_shared_from_this<qc_registry> {
  explicit qc_registry(qc::registry::Discovery discovery) : index(std::move(discovery)), loader(index) {}

  qc::registry::Index index;
  mutable qc::core::Loader loader;
  std::map<qc_subject, std::vector<const char*>> lists;
  mutable std::mutex descriptions_mutex;
  mutable std::map<const void*, std::string> descriptions;  // by the thing described
  std::shared_ptr<qc_registry> host_reference;              // dropped by qc_close; plans hold their own
};

struct qc_plan {
  std::shared_ptr<const qc_registry> registry;  // first, so that it outlives the kernel's state
  std::string label;                            // "qgemm/q4_0", which starts every message
  qc::core::Settings settings;
  bool dry = false;
  int32_t arch = 0;
  std::vector<qc::core::Candidate> candidates;
  qc::core::ReadyKernel chosen;
  mutable std::once_flag described;
  mutable std::string description;
};
