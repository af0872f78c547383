#include <quixicore/sdk/detail/spans/cpu.hpp>

#include "adamw.hpp"

QC_PLUGIN(plugin) {
  qc::optimizers::add_operations<qc::sdk::detail::CpuSpans>(plugin);
#ifdef QC_WITH_CUDA
  qc::optimizers::add_cuda_spans(plugin);
#endif
}
