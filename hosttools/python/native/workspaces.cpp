#include "python/native/workspaces.hpp"

#include <map>
#include <utility>

namespace qc::python {
namespace {

// The GIL guards it, and is held while a run is enqueued. Never destroyed, since Python is gone by then.
auto& of_stream = *new std::map<std::pair<int32_t, void*>, Workspace>();

thread_local std::vector<char> of_thread;

void* aligned_for_kernels(void* memory) {
  const auto address = reinterpret_cast<uintptr_t>(memory);
  return static_cast<char*>(memory) + (-address & (QC_WORKSPACE_ALIGNMENT - 1));
}

// The library's allocator orders freeing along the stream, so work that is still queued stays safe.
Workspace allocate_workspace(const ArrayType& library, Device device, uint64_t bytes) {
  const auto padded = static_cast<int64_t>(bytes + QC_WORKSPACE_ALIGNMENT);
  nb::object array = library.allocator(Tensor(nullptr, QC_U8, {padded}, device))();
  return {aligned_for_kernels(ArrayView(array, "the workspace", true).tensor().data), bytes, array};
}

// cudaStreamPerThread: one handle, but another stream in each thread.
constexpr uintptr_t kPerThreadStream = 2;

Workspace of_this_threads_stream(const ArrayType& library, Device device, uint64_t bytes) {
  const nb::object array =
      nb::module_::import_("quixicore._thread_workspaces")
          .attr("find")(library.framework(), device.ordinal, bytes + QC_WORKSPACE_ALIGNMENT);
  return {aligned_for_kernels(ArrayView(array, "the workspace", true).tensor().data), bytes, array};
}

}  // namespace

Workspace find_workspace(const ArrayType& library, Device device, void* stream, uint64_t bytes,
                         bool transient) {
  if (bytes == 0) return {};
  if (device.type == QC_CPU) {
    if (of_thread.size() < bytes + QC_WORKSPACE_ALIGNMENT)
      of_thread = std::vector<char>(bytes + QC_WORKSPACE_ALIGNMENT);
    return {aligned_for_kernels(of_thread.data()), bytes};
  }
  // The default stream cannot be captured.
  const bool captured = stream != nullptr && library.is_capturing(device.ordinal);
  if (!captured && reinterpret_cast<uintptr_t>(stream) == kPerThreadStream)
    return of_this_threads_stream(library, device, bytes);
  if (transient || captured) return allocate_workspace(library, device, bytes);
  const std::pair key(device.ordinal, stream);
  if (const auto found = of_stream.find(key); found != of_stream.end() && found->second.bytes >= bytes)
    return found->second;
  // Allocating and freeing may let another thread run, and put its own workspace there.
  Workspace fresh = allocate_workspace(library, device, bytes);
  const Workspace outgrown = std::exchange(of_stream[key], fresh);
  return fresh;
}

void release_workspaces() {
  const auto released = std::move(of_stream);
  of_stream.clear();
  of_thread = std::vector<char>();
  nb::module_::import_("quixicore._thread_workspaces").attr("release")();
}

}  // namespace qc::python
