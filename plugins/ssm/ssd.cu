#include <quixicore/sdk/detail/recurrent/cuda.cuh>

#include "ssd.hpp"

void qc::ssm::add_cuda_ssd(sdk::Plugin& plugin) {
  sdk::detail::add_jobs<sdk::recurrent::CudaRecurrences<>, Ssd>(plugin, "ssd_prefill");
}
