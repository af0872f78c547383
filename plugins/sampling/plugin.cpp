#include <quixicore/sdk/detail/blocks/cpu.hpp>

#include "operations.hpp"

QC_PLUGIN(plugin) {
  qc::sampling::add_operations<qc::sdk::detail::CpuBlocks>(plugin);
#ifdef QC_WITH_CUDA
  qc::sampling::add_cuda_operations(plugin);
#endif
}
