#include <quixicore/sdk/detail/blocks/cpu.hpp>
#include <quixicore/sdk/detail/spans/cpu.hpp>

#include "operations.hpp"

QC_PLUGIN(plugin) {
  qc::norms::add_span_operations<qc::sdk::detail::CpuSpans, qc::sdk::detail::CpuBlocks>(plugin);
#ifdef QC_WITH_CUDA
  qc::norms::add_cuda_spans(plugin);
#endif
}
