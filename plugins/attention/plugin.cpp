#include <quixicore/sdk/detail/spans/cpu.hpp>

#include "operations.hpp"
#include "problems.hpp"

QC_PLUGIN(plugin) {
  using namespace qc::attention;
  add_span_operations<CpuSpans>(plugin);
  add_cpu_attention(plugin);
#ifdef QC_WITH_CUDA
  add_cuda_spans(plugin);
  add_cuda_attention(plugin);
  add_cuda_backward(plugin);
#endif
}
