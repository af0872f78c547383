// A kernel that reverses 64 floats through shared memory, with the mistake that the argument names.
#include <quixicore/sdk/cuda/pipeline.cuh>

#include <cstdio>
#include <numeric>
#include <string_view>

using namespace qc::sdk;

struct Mistakes {
  bool no_wait, no_barrier, misaligned, overrun, deadlock;
};

__global__ void reverse(const float* from, float* to, Mistakes mistakes) {
  __shared__ uint64_t never_ends;
  auto* shared = reinterpret_cast<float*>(dynamic_shared());
  if (threadIdx.x % 4 == 0) copy_async(shared_address(shared + threadIdx.x), from + threadIdx.x);
  if (!mistakes.no_wait) wait_for_all_copies();
  if (!mistakes.no_barrier) __syncthreads();
  to[threadIdx.x] = shared[63 - threadIdx.x];
  if (mistakes.misaligned) *reinterpret_cast<float4*>(to + 1) = {};
  if (mistakes.overrun) shared[64] = 0;
  if (mistakes.deadlock && threadIdx.x == 0) {
    const Barrier barrier{shared_address(&never_ends)};
    barrier.init(2);
    barrier.arrive();
    barrier.wait(0);
  }
}

int main(int /*count*/, char** words) {
  const std::string_view name = words[1];
  Mistakes mistakes{name == "no_wait", name == "no_barrier", name == "misaligned", name == "overrun",
                    name == "deadlock"};
  alignas(16) float values[2][64];
  float *from = values[0], *to = values[1];
  std::iota(from, from + 64, 0.0F);
  void* arguments[] = {&from, &to, &mistakes};
  const cudaLaunchConfig_t config{dim3(1), dim3(64), sizeof values[0]};
  cudaLaunchKernelExC(&config, reinterpret_cast<const void*>(reverse), arguments);
  puts(std::equal(from, from + 64, std::make_reverse_iterator(to + 64)) ? "right" : "wrong");
}
