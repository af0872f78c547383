#include <quixicore/sdk/detail/spans/cpu.hpp>

#include "hadamard.hpp"
#include "operations.hpp"

QC_PLUGIN(plugin) {
  using namespace qc::utils;
  add_span_operations<CpuSpans>(plugin);
  add_jobs<CpuSpans, CpuHadamard>(plugin, "hadamard");
#ifdef QC_WITH_CUDA
  add_cuda_spans(plugin);
  add_cuda_hadamard(plugin);
#endif
}
