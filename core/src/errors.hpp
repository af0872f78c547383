// The C boundary: exceptions inside, a status and a thread's last message outside.
// libquixicore_checkpoint has the same boundary, so what is marked QC_API is exported for it.
#pragma once

#include "registry/fail.hpp"

namespace qc::core {

using registry::fail;

void set_error(const char* message) noexcept;
const char* last_error() noexcept;

// Records the exception being handled as this thread's last error.
QC_API qc_status record_exception() noexcept;

template <class Body>
qc_status guard(Body body) noexcept {
  try {
    body();
    return QC_OK;
  } catch (...) {
    return record_exception();
  }
}

// Puts "label: " before the message of any Error, unless it is there already.
template <class Body>
void in_context(const std::string& label, Body body) {
  try {
    body();
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with(label + ":")) throw;
    fail(error.status(), label, ": ", error.what());
  }
}

// Made before a call into a plugin, to tell that call's message from an older one.
class PluginCall {
 public:
  PluginCall() noexcept;
  [[nodiscard]] const char* message() const noexcept;
  void check(qc_status status) const {
    if (status != QC_OK)
      fail(status > QC_OK && status <= QC_RUNTIME_ERROR ? status : QC_RUNTIME_ERROR, message());
  }

 private:
  uint64_t errors_before_;
};

template <class T>
T& not_null(T* pointer, const char* name) {
  if (pointer == nullptr) fail(QC_INVALID_ARGUMENT, name, " is null");
  return *pointer;
}

inline std::string text_argument(const char* text, const char* name) { return &not_null(text, name); }

QC_API void check_other_size(const void* object, uint32_t size, uint32_t known, size_t padded,
                             const char* name);

// A struct from a later header is accepted while the fields this version lacks are zero.
template <class T>
T& sized(T* pointer, uint32_t known, const char* name) {
  T& object = not_null(pointer, name);
  if (object.struct_size != known) check_other_size(pointer, object.struct_size, known, sizeof(T), name);
  return object;
}

// A launch of release 0.1.0 ends at its status word.
QC_API qc_launch whole_launch(const qc_launch* launch);

QC_API void check_flags(uint32_t flags, uint32_t known, const char* name);

}  // namespace qc::core
