#include "errors.hpp"

#include <cstring>

namespace qc::core {
namespace {

constexpr uint32_t kLargestStruct = 1024;  // more than this is an unset field, not a later version

thread_local std::string message_storage;
thread_local const char* current_message = "";
thread_local uint64_t error_count = 0;

}  // namespace

void set_error(const char* message) noexcept {
  ++error_count;
  try {
    message_storage = message == nullptr ? "" : message;
    current_message = message_storage.c_str();
  } catch (const std::bad_alloc&) {
    current_message = "out of memory";
  }
}

const char* last_error() noexcept { return current_message; }

qc_status record_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    set_error(error.what());
    return error.status();
  } catch (const std::bad_alloc&) {
    set_error("out of memory");
  } catch (const std::exception& error) {
    set_error(error.what());
  } catch (...) {
    set_error("a plugin threw an exception of an unknown type");
  }
  return QC_RUNTIME_ERROR;
}

PluginCall::PluginCall() noexcept : errors_before_(error_count) {}

const char* PluginCall::message() const noexcept {
  return error_count == errors_before_ ? "the plugin failed and gave no reason" : current_message;
}

void check_other_size(const void* object, uint32_t size, uint32_t known, size_t padded, const char* name) {
  if (size < known || size > kLargestStruct) {
    fail(QC_INVALID_ARGUMENT, name, " has struct_size ", size,
         "; set it to the struct's QC_*_SIZE, which is ", known);
  }
  for (size_t offset = padded; offset < size; ++offset) {
    if (static_cast<const char*>(object)[offset] != 0) {
      fail(QC_INVALID_ARGUMENT, name, " sets a field at byte ", offset, ", but QuixiCore ", QUIXICORE_VERSION,
           " knows only the first ", known, " bytes");
    }
  }
}

qc_launch whole_launch(const qc_launch* launch) {
  qc_launch whole{};
  if (launch != nullptr && launch->struct_size == offsetof(qc_launch, next_weights)) {
    std::memcpy(&whole, launch, launch->struct_size);
  } else if (launch != nullptr) {
    whole = sized(launch, QC_LAUNCH_SIZE, "the launch");
  }
  whole.struct_size = QC_LAUNCH_SIZE;
  return whole;
}

void check_flags(uint32_t flags, uint32_t known, const char* name) {
  if ((flags & ~known) != 0) fail(QC_INVALID_ARGUMENT, name, " has unknown flags: ", flags & ~known);
}

}  // namespace qc::core
