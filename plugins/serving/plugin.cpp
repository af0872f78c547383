#include <kernels/attention/cpu.hpp>
#include <kernels/rowwise/cpu.hpp>

#include "operations.hpp"
#include "rope_attention.hpp"
#include "turbo_problem.hpp"

QC_PLUGIN(plugin) {
  using namespace qc::serving;
  add_rowwise_operations<CpuRowwise>(plugin);
  plugin.add<CpuAttention<read_paged, true>>("paged_attention_advanced", QC_CPU);
  plugin.add<CpuAttention<read_masked_decode>>("decode_attention", QC_CPU);
  plugin.add<RopeThenAttention<PagedLayer>>("rope_paged_attention", QC_CPU);
  plugin.add<RopeThenAttention<MaskedLayer>>("rope_decode_attention", QC_CPU);
  plugin.add<CpuAttention<read_turbo>>("turboquant_attention", QC_CPU);
  plugin.add<CpuAttention<read_quantized, true>>("quantized_attention", QC_CPU);
  plugin.add<CpuAttention<read_mla, true>>("mla_decode", QC_CPU);
#ifdef QC_WITH_CUDA
  add_cuda_rowwise(plugin);
  add_cuda_rope_attention(plugin);
  add_cuda_turbo_attention(plugin);
  add_cuda_attention(plugin);
  add_cuda_latent_attention(plugin);
#endif
}
