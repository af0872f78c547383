#include <quixicore/sdk/cuda/launch.hpp>

#include "support/support.hpp"
#include "two_gpus.hpp"

namespace qc::sdk {

void check_cuda(cudaError_t result, const char* doing) { REQUIRE_MESSAGE(result == cudaSuccess, doing); }

namespace {

int current_gpu() {
  int gpu = -1;
  cudaGetDevice(&gpu);
  return gpu;
}

void use_gpu(int gpu) {
  const GpuScope scope(gpu);
  CHECK(current_gpu() == gpu);
}

TEST_CASE("a thread that uses the second GPU makes no context on the first") {
  two_gpus = {};
  use_gpu(1);
  use_gpu(1);
  CHECK(two_gpus.has_context == std::array{false, true});
  CHECK(two_gpus.current == nullptr);
}

TEST_CASE("a thread gets back the GPU that it had chosen") {
  for (const int own : {0, 1}) {
    two_gpus = {};
    cudaSetDevice(own);
    use_gpu(1 - own);
    CHECK(two_gpus.chosen == own);
    CHECK(two_gpus.current == &two_gpus.has_context.at(own));
  }
}

TEST_CASE("a new thread stays on the first GPU when another thread uses that one") {
  two_gpus = {.has_context = {true, false}};
  use_gpu(1);
  CHECK(current_gpu() == 0);
}

}  // namespace
}  // namespace qc::sdk
