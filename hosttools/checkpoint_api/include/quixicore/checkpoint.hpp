// Header-only C++ wrapper of checkpoint.h. Failures throw qc::Error.
#pragma once

#include <quixicore/checkpoint.h>
#include <quixicore/quixicore.hpp>

#include <filesystem>
#include <string_view>

namespace qc {

// See qc_parameter_request.
struct ParameterOptions {
  qc_dtype dtype = 0;
  uint32_t flags = 0;
};

// Copies share the descriptors.
class Parameter {
 public:
  explicit Parameter(qc_parameter* parameter) : parameter_(parameter, qc_parameter_destroy) {}

  [[nodiscard]] uint64_t bytes() const { return qc_parameter_bytes(get()); }
  [[nodiscard]] uint64_t workspace_bytes() const { return qc_parameter_workspace_bytes(get()); }

  // Each is null when there is no such part. They have no data until load().
  [[nodiscard]] const qc_weights* weights() const { return qc_parameter_weights(get()); }
  [[nodiscard]] const qc_tensor* tensor() const { return qc_parameter_tensor(get()); }
  [[nodiscard]] const qc_tensor* perm() const { return qc_parameter_perm(get()); }

  void load(void* memory, uint64_t memory_bytes, const Launch& launch = {}) const {
    check(qc_parameter_load(get(), memory, memory_bytes, &launch));
  }

  // The memory, if Checkpoint::load allocated it.
  [[nodiscard]] const Buffer& buffer() const { return buffer_; }
  [[nodiscard]] qc_parameter* get() const { return parameter_.get(); }

 private:
  friend class Checkpoint;

  std::shared_ptr<qc_parameter> parameter_;
  Buffer buffer_;
};

// These two are empty for a value of another kind.
inline std::string_view text_of(const qc_value& value) {
  return value.kind == QC_VALUE_TEXT ? std::string_view(value.as.text, value.length) : std::string_view();
}
inline std::span<const qc_value> items_of(const qc_value& value) {
  return value.kind == QC_VALUE_LIST ? std::span(value.as.items, value.length) : std::span<const qc_value>();
}

class Checkpoint {
 public:
  // A parameter type: a view of one string, or of several in braces or a vector.
  class Strings {
   public:
    Strings(const char* one) : pointers_{one} {}
    Strings(const std::string& one) : pointers_{one.c_str()} {}
    Strings(const std::filesystem::path& one) : pointers_{one.c_str()} {}
    Strings(std::initializer_list<std::string> several) { borrow(several); }
    Strings(const std::vector<std::string>& several) { borrow(several); }

   private:
    friend class Checkpoint;

    void borrow(std::span<const std::string> several) {
      for (const std::string& each : several) pointers_.push_back(each.c_str());
    }

    std::vector<const char*> pointers_;
  };

  Checkpoint(const Registry& registry, const Strings& paths) : registry_(registry) {
    qc_checkpoint* opened = nullptr;
    check(qc_checkpoint_open(registry.get(), paths.pointers_.data(), paths.pointers_.size(), &opened));
    checkpoint_.reset(opened, qc_checkpoint_close);
  }

  [[nodiscard]] std::vector<std::string> files() const {
    const char* const* paths = nullptr;
    uint64_t count = 0;
    check(qc_checkpoint_files(get(), &paths, &count));
    return {paths, paths + count};
  }

  [[nodiscard]] std::span<const qc_entry* const> entries() const {
    const qc_entry* const* first = nullptr;
    uint64_t count = 0;
    check(qc_checkpoint_entries(get(), &first, &count));
    return {first, count};
  }

  // These two are null when absent.
  [[nodiscard]] const qc_entry* find(const std::string& name) const {
    return qc_checkpoint_find(get(), name.c_str());
  }
  [[nodiscard]] const qc_value* metadata(const char* key = nullptr) const {
    const qc_value* value = nullptr;
    check(qc_checkpoint_metadata(get(), key, &value));
    return value;
  }

  [[nodiscard]] std::string settings(qc_settings which) const {
    const char* json = nullptr;
    check(qc_checkpoint_settings(get(), which, &json));
    return json;
  }

  // For hosts with an allocator of their own. Nothing is read yet.
  [[nodiscard]] Parameter parameter(const Strings& names, Device device,
                                    const ParameterOptions& options = {}) const {
    const qc_parameter_request request{QC_PARAMETER_REQUEST_SIZE, options.flags, names.pointers_.data(),
                                       names.pointers_.size(),    device,        options.dtype};
    qc_parameter* created = nullptr;
    check(qc_parameter_create(get(), &request, &created));
    return Parameter(created);
  }

  // Allocates and loads. The result and its copies keep the memory.
  [[nodiscard]] Parameter load(const Strings& names, Device device,
                               const ParameterOptions& options = {}) const {
    Parameter loaded = parameter(names, device, options);
    loaded.buffer_ = registry_.allocate(device, loaded.bytes());
    const Buffer workspace = registry_.allocate(device, loaded.workspace_bytes());
    loaded.load(loaded.buffer_.data(), loaded.bytes(), {nullptr, workspace.data(), workspace.bytes()});
    return loaded;
  }

  [[nodiscard]] const qc_checkpoint* get() const { return checkpoint_.get(); }

 private:
  Registry registry_;
  std::shared_ptr<qc_checkpoint> checkpoint_;
};

}  // namespace qc
