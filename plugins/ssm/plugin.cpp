#include <kernels/recurrent/cpu.hpp>
#include <kernels/rowwise/cpu.hpp>

#include "convolution.hpp"
#include "scan_cpu.hpp"
#include "ssd.hpp"

QC_PLUGIN(plugin) {
  using namespace qc::ssm;
  add_jobs<recurrent::CpuRecurrences, Ssd>(plugin, "ssd_prefill");
  add_jobs<CpuRowwise, CpuScan>(plugin, "selective_scan");
  add_jobs<CpuRowwise, CpuConvolution<true>, CpuConvolution<false>>(plugin, "fft_convolution");
#ifdef QC_WITH_CUDA
  add_cuda_ssd(plugin);
  add_cuda_scan(plugin);
  add_cuda_convolution(plugin);
#endif
}
