#include <kernels/recurrent/cpu.hpp>
#include <kernels/rowwise/cpu.hpp>

#include "hedgehog.hpp"
#include "operations.hpp"

QC_PLUGIN(plugin) {
  using namespace qc::linear;
  add_jobs<CpuRecurrences, Decayed>(plugin, "linear_attention");
  add_jobs<CpuRecurrences, Based>(plugin, "based_attention");
  add_jobs<CpuRecurrences, GatedDelta>(plugin, "gdn_recurrence");
  hedgehog::add_operation<CpuRecurrences, CpuRowwise>(plugin);
  add_rowwise_operations<CpuRowwise>(plugin);
#ifdef QC_WITH_CUDA
  add_cuda_rowwise(plugin);
  add_cuda_operations(plugin);
#endif
}
