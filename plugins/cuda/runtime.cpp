// quixicore/runtime.h on the CUDA runtime.
#include <quixicore/sdk/cuda/launch.hpp>

namespace {

using namespace qc::sdk;

cudaStream_t as_stream(void* handle) { return static_cast<cudaStream_t>(handle); }
cudaEvent_t as_event(void* handle) { return static_cast<cudaEvent_t>(handle); }
cudaGraphExec_t as_graph(void* handle) { return static_cast<cudaGraphExec_t>(handle); }

template <class T>
T& result(T* pointer) {
  if (pointer == nullptr) throw qc::Error(QC_INVALID_ARGUMENT, "a pointer for the result is null");
  return *pointer;
}

template <class Body>
qc_status on_gpu(int32_t gpu, const char* doing, Body body) {
  return guarded([&] {
    const GpuScope scope(gpu);
    check_cuda(body(), doing);
  });
}

// For calls that make a handle or an address.
template <class Handle, class Create>
qc_status create_on_gpu(int32_t gpu, const char* doing, void** out, Create create) {
  return on_gpu(gpu, doing, [&] {
    result(out) = nullptr;
    Handle handle = nullptr;
    const cudaError_t error = create(&handle);
    if (error == cudaSuccess) *out = handle;
    return error;
  });
}

qc_status gpu_count(int32_t* count) {
  return guarded([&] {
    result(count) = 0;  // Without a driver, CUDA leaves it unwritten.
    check_cuda(cudaGetDeviceCount(count), "looking for GPUs");
  });
}

qc_status versions(int32_t* driver, int32_t* runtime) {
  return guarded([&] {
    result(runtime) = CUDART_VERSION;
    check_cuda(cudaDriverGetVersion(&result(driver)), "asking for the driver's version");
  });
}

qc_status free_memory(int32_t gpu, uint64_t* bytes) {
  size_t total = 0;
  return on_gpu(gpu, "asking for free memory", [&] { return cudaMemGetInfo(&result(bytes), &total); });
}

qc_status allocate(int32_t gpu, uint64_t bytes, void** memory) {
  const std::string doing = "allocating " + std::to_string(bytes) + " bytes on GPU " + std::to_string(gpu);
  return create_on_gpu<void*>(gpu, doing.c_str(), memory,
                              [&](void** made) { return cudaMalloc(made, bytes); });
}

qc_status allocate_pinned(int32_t gpu, uint64_t bytes, void** memory) {
  const std::string doing = "allocating " + std::to_string(bytes) + " bytes of pinned memory";
  return create_on_gpu<void*>(gpu, doing.c_str(), memory,
                              [&](void** made) { return cudaHostAlloc(made, bytes, cudaHostAllocPortable); });
}

qc_status release(int32_t gpu, void* memory) {
  return on_gpu(gpu, "freeing memory", [&] {
    if (memory == nullptr) return cudaSuccess;
    cudaPointerAttributes attributes{};
    check_cuda(cudaPointerGetAttributes(&attributes, memory), "freeing memory");
    return attributes.type == cudaMemoryTypeHost ? cudaFreeHost(memory) : cudaFree(memory);
  });
}

qc_status copy(int32_t gpu, void* stream, void* to, const void* from, uint64_t bytes) {
  return on_gpu(gpu, "copying",
                [&] { return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, as_stream(stream)); });
}

qc_status fill(int32_t gpu, void* stream, void* to, uint8_t byte, uint64_t bytes) {
  return on_gpu(gpu, "filling memory", [&] { return cudaMemsetAsync(to, byte, bytes, as_stream(stream)); });
}

qc_status stream_create(int32_t gpu, void** stream) {
  return create_on_gpu<cudaStream_t>(gpu, "creating a stream", stream, [](cudaStream_t* made) {
    return cudaStreamCreateWithFlags(made, cudaStreamNonBlocking);
  });
}

qc_status stream_destroy(int32_t gpu, void* stream) {
  return on_gpu(gpu, "destroying a stream", [&] { return cudaStreamDestroy(as_stream(stream)); });
}

qc_status stream_synchronize(int32_t gpu, void* stream) {
  return on_gpu(gpu, "waiting for a stream", [&] { return cudaStreamSynchronize(as_stream(stream)); });
}

qc_status stream_wait(int32_t gpu, void* stream, void* event) {
  return on_gpu(gpu, "making a stream wait",
                [&] { return cudaStreamWaitEvent(as_stream(stream), as_event(event), 0); });
}

qc_status event_create(int32_t gpu, void** event) {
  return create_on_gpu<cudaEvent_t>(gpu, "creating an event", event, cudaEventCreate);
}

qc_status event_destroy(int32_t gpu, void* event) {
  return on_gpu(gpu, "destroying an event", [&] { return cudaEventDestroy(as_event(event)); });
}

qc_status event_record(int32_t gpu, void* stream, void* event) {
  return on_gpu(gpu, "recording an event",
                [&] { return cudaEventRecord(as_event(event), as_stream(stream)); });
}

qc_status event_synchronize(int32_t gpu, void* event) {
  return on_gpu(gpu, "waiting for an event", [&] { return cudaEventSynchronize(as_event(event)); });
}

qc_status event_elapsed(int32_t gpu, void* start, void* end, float* milliseconds) {
  return on_gpu(gpu, "timing events", [&] {
    check_cuda(cudaEventSynchronize(as_event(end)), "waiting for an event");
    return cudaEventElapsedTime(&result(milliseconds), as_event(start), as_event(end));
  });
}

qc_status capture_begin(int32_t gpu, void* stream) {
  return on_gpu(gpu, "starting a capture",
                [&] { return cudaStreamBeginCapture(as_stream(stream), cudaStreamCaptureModeThreadLocal); });
}

qc_status capture_end(int32_t gpu, void* stream, void** graph) {
  return create_on_gpu<cudaGraphExec_t>(gpu, "instantiating a graph", graph, [&](cudaGraphExec_t* made) {
    cudaGraph_t captured = nullptr;
    check_cuda(cudaStreamEndCapture(as_stream(stream), &captured), "ending a capture");
    const cudaError_t error = cudaGraphInstantiate(made, captured, 0);
    cudaGraphDestroy(captured);
    return error;
  });
}

qc_status graph_launch(int32_t gpu, void* stream, void* graph) {
  return on_gpu(gpu, "launching a graph",
                [&] { return cudaGraphLaunch(as_graph(graph), as_stream(stream)); });
}

qc_status graph_destroy(int32_t gpu, void* graph) {
  return on_gpu(gpu, "destroying a graph", [&] { return cudaGraphExecDestroy(as_graph(graph)); });
}

constexpr qc_runtime runtime{
    QC_RUNTIME_SIZE,    gpu_count,     versions,     describe_gpu,  free_memory,   allocate,
    allocate_pinned,    release,       copy,         fill,          stream_create, stream_destroy,
    stream_synchronize, stream_wait,   event_create, event_destroy, event_record,  event_synchronize,
    event_elapsed,      capture_begin, capture_end,  graph_launch,  graph_destroy};

}  // namespace

QC_PLUGIN(plugin) { plugin.offer(QC_RUNTIME_INTERFACE, &runtime); }
