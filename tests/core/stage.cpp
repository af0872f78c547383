#include "stage.hpp"

#include <dlfcn.h>

#include <atomic>

namespace qc::test {
namespace {

namespace fs = std::filesystem;

const fs::path kSourceFolder = QUIXICORE_SOURCE_DIR;
const fs::path kLibraryFolder = QUIXICORE_TEST_PLUGIN_DIR;

std::vector<const qc_host* const*> host_variables;  // one in each puppet's library
thread_local std::map<std::string, std::string> last_run;

using Slots = std::map<std::string, uint32_t>;

template <class T>
T& variable(void* library, const char* name) {
  return *static_cast<T*>(dlsym(library, name));
}

std::string bracket(const int64_t* numbers, int32_t count) {
  std::string text;
  for (int32_t i = 0; i < count; ++i) text += (i == 0 ? "" : ", ") + std::to_string(numbers[i]);
  return "[" + text + "]";
}

std::string show(const qc_arg& arg) {
  if (arg.kind == QC_ARG_NONE) return "none";
  if (arg.kind == QC_ARG_INT) return std::to_string(arg.value.integer);
  if (arg.kind == QC_ARG_FLOAT) return std::to_string(arg.value.real);
  if (arg.kind == QC_ARG_STRING) return arg.value.string;
  if (arg.kind == QC_ARG_TENSOR) {
    return test::show(*arg.value.tensor) + " by " +
           bracket(arg.value.tensor->strides, arg.value.tensor->rank);
  }
  const qc_weights& weights = *arg.value.weights;
  const int64_t shape[] = {weights.experts, weights.rows, weights.cols};
  std::string text = weights.format + (" " + bracket(shape, 3));
  for (const qc_arg& plane : std::span(weights.planes, weights.plane_count)) {
    text += std::string("; ") + plane.name + ": " + show(plane);
  }
  return text;
}

qc_status describe_hopper(int32_t gpu, qc_gpu_info* info) {
  if (gpu > 1) {
    host().set_error("there is no such GPU");
    return QC_RUNTIME_ERROR;
  }
  info->arch = 90;
  return QC_OK;
}

}  // namespace

const qc_host& host() {
  for (const qc_host* const* table : host_variables) {
    if (*table != nullptr) return **table;
  }
  throw std::logic_error("no puppet has been loaded");
}

qc_status plan_and_ask_all(const qc_planning* planning, qc_planned* planned) {
  const char* json = nullptr;
  check(qc_describe(planning->registry, QC_OPERATION, planning->operation, &json));
  auto slots = std::make_unique<Slots>();
  for (const char* group : {"/dims", "/attributes", "/tensors", "/weights"}) {
    for (const std::string& name : json_column(json, group, "name")) {
      check(host().argument(planning, name.c_str(), &(*slots)[name], nullptr));
    }
  }
  planned->state = slots.release();
  return QC_OK;
}

qc_status plan_and_ask_nothing(const qc_planning* /*planning*/, qc_planned* /*planned*/) { return QC_OK; }

qc_status record_run(const void* state, const qc_call* call) {
  last_run.clear();
  if (state == nullptr) return QC_OK;
  for (const auto& [name, slot] : *static_cast<const Slots*>(state))
    last_run[name] = show(call->values[slot]);
  return QC_OK;
}

std::string seen(const std::string& name) { return last_run.at(name); }

Puppet::Puppet(const fs::path& folder, const char* name) : manifest_(folder / (name + std::string(".yaml"))) {
  // Each copy of the library has its own variables.
  const fs::path library = fs::path(manifest_).replace_extension(".so");
  fs::copy_file(kLibraryFolder / "puppet.so", library);
  library_ = dlopen(library.c_str(), RTLD_NOW);
  REQUIRE(library_ != nullptr);
  variable<const qc_plugin*>(library_, "puppet_table") = &table;
  host_variables.push_back(&variable<const qc_host*>(library_, "puppet_host"));
  table = {QC_PLUGIN_SIZE, QC_PLUGIN_ABI, name, nullptr, 0, nullptr, 0, nullptr, 0, describe_hopper};
  head_ =
      std::string("schema_version: 1\nfamily: test\nabi: 1\nname: ") + name + "\nlibrary: " + name + ".so\n";
}

qc_format& Puppet::add_format(const char* name, int64_t block_length, int64_t block_bytes,
                              const std::string& keys, const std::vector<const char*>& planes) {
  const auto prepared_bytes = [](int64_t rows, int64_t cols) {
    return static_cast<uint64_t>((rows + 15) / 16 * 16 * cols);
  };
  formats_.push_back({QC_FORMAT_SIZE, kLayoutTag, name, 1, block_length, block_bytes,
                      planes_.emplace_back(planes).data(), planes.size(), prepared_bytes});
  format_pointers_.push_back(&formats_.back());
  table.formats = format_pointers_.data();
  table.format_count = format_pointers_.size();
  formats_yaml_ += std::string("  ") + name + ": {block_length: " + std::to_string(block_length) +
                   ", block_bytes: " + std::to_string(block_bytes) + ", " + keys + "}\n";
  return formats_.back();
}

qc_kernel& Puppet::add_kernel(const KernelSpec& spec) {
  const auto destroy = [](void* state) { delete static_cast<Slots*>(state); };
  kernels_.push_back(
      {QC_KERNEL_SIZE, spec.device, spec.operation, spec.format, spec.name, spec.plan, spec.run, destroy});
  kernel_pointers_.push_back(&kernels_.back());
  table.kernels = kernel_pointers_.data();
  table.kernel_count = kernel_pointers_.size();
  kernels_yaml_ += std::string("  - {operation: ") + spec.operation +
                   ", devices: " + (spec.device == QC_CPU ? "cpu" : "cuda");
  if (spec.format != nullptr) kernels_yaml_ += std::string(", format: ") + spec.format;
  if (spec.name != nullptr) kernels_yaml_ += std::string(", name: ") + spec.name;
  kernels_yaml_ += std::string(", ") + spec.keys + "}\n";
  return kernels_.back();
}

void Puppet::add_interface(const char* name, const void* functions) {
  offers_.push_back({QC_OFFER_SIZE, name, functions});
  offer_pointers_.push_back(&offers_.back());
  table.interfaces = offer_pointers_.data();
  table.interface_count = offer_pointers_.size();
  interfaces_yaml_ += std::string("  - ") + name + "\n";
}

void Puppet::write_manifest() const {
  write_file(manifest_, head_ + "formats:\n" + formats_yaml_ + "kernels:\n" + kernels_yaml_ +
                            "interfaces:\n" + interfaces_yaml_ + more_yaml);
}

void Puppet::refuse_to_start() const { variable<const qc_plugin*>(library_, "puppet_table") = nullptr; }
int Puppet::times_entered() const { return variable<int>(library_, "puppet_entries"); }

Stage::Stage() { copy_manifest("weights.yaml"); }

Puppet& Stage::toy(KernelSpec kernel) {
  Puppet& plugin = puppet("toy");
  plugin.add_format("toy");
  kernel.format = "toy";
  plugin.add_kernel(kernel);
  return plugin;
}

void Stage::copy_manifest(const char* name) const {
  fs::copy_file(kSourceFolder / "tests/core/manifests" / name, folder / name);
}
void Stage::copy_library(const char* name, const char* as) const {
  fs::copy_file(kLibraryFolder / name, folder / as);
}

Registry Stage::open() const {
  for (const Puppet& plugin : puppets) plugin.write_manifest();
  return Registry({folder.path()}, QC_OPEN_NAMED_FOLDERS_ONLY);
}

void* unused_address() {
  static std::atomic<uintptr_t> count = 0;
  return reinterpret_cast<void*>((uintptr_t{1} << 60) + (++count << 40));
}

Tensor tensor(qc_dtype dtype, std::initializer_list<int64_t> shape, Device device) {
  return {unused_address(), dtype, shape, device};
}

Tensor strided(Tensor tensor, std::initializer_list<int64_t> strides) {
  std::ranges::copy(strides, tensor.strides);
  return tensor;
}

Tensor moved(Tensor tensor, int64_t bytes) {
  tensor.data = static_cast<char*>(tensor.data) + bytes;
  return tensor;
}

Weights placed(Weights weights) {
  weights.data = unused_address();
  return weights;
}

std::string show(const qc_tensor& tensor) {
  return qc_dtype_name(tensor.dtype) + (" " + bracket(tensor.shape, tensor.rank));
}

bool is_mapped(const fs::path& library) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_NOLOAD);
  if (handle != nullptr) dlclose(handle);
  return handle != nullptr;
}

std::pair<qc_status, std::string> outcome_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return {error.status(), error.what()};
  }
  return {QC_OK, "it succeeded"};
}

}  // namespace qc::test
