#include <kernels/recurrent/cuda.cuh>

#include "ssd.hpp"

void qc::ssm::add_cuda_ssd(sdk::Plugin& plugin) {
  kernels::add_jobs<kernels::recurrent::CudaRecurrences<>, Ssd>(plugin, "ssd_prefill");
}
