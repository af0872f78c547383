// The operations that every format gets. quixicore_add_plugin() reads this table too, and copies it into the
// built manifest. So a new row reaches every format, a stranger's too, when that is next built.
#include <kernels/format/operations.hpp>

#ifdef QC_FORMAT_HAS_CUDA
#define QC_ON_CUDA(add) add
#else
#define QC_ON_CUDA(add) nullptr
#endif

namespace qc::kernels {
namespace {

struct FormatOperation {
  const char* name;
  AddKernel* on_cpu;
  AddKernel* on_cuda;
};

constexpr FormatOperation format_operations[] = {
    {"quantize", add_cpu_quantize, QC_ON_CUDA(add_cuda_quantize)},
    {"put_codes", add_cpu_put_codes, nullptr},
    {"dequantize", add_cpu_dequantize, QC_ON_CUDA(add_cuda_dequantize)},
    {"quantized_embedding", add_cpu_look_up, QC_ON_CUDA(add_cuda_look_up)},
    {"prepare", add_cpu_prepare, QC_ON_CUDA(add_cuda_prepare)},
    {"unprepare", add_cpu_unprepare, QC_ON_CUDA(add_cuda_unprepare)},
    {"qgemm", add_cpu_gemm, QC_ON_CUDA(add_cuda_gemm)},
    {"qgemm_glu", add_cpu_gemm, QC_ON_CUDA(add_cuda_gemm)},
    {"qgemm_multi", add_cpu_gemm, QC_ON_CUDA(add_cuda_gemm)},
    {"qgemm_select", add_cpu_gemm, QC_ON_CUDA(add_cuda_gemm)},
    {"moe_grouped_qgemm", add_cpu_gemm, QC_ON_CUDA(add_cuda_gemm)},
    {"moe_grouped_qswiglu", add_cpu_gemm, QC_ON_CUDA(add_cuda_gemm)},
    {"qgemm_gate_up", add_cpu_gemm, QC_ON_CUDA(add_cuda_gemm)},
    {"moe_grouped_qgate_up", add_cpu_gemm, QC_ON_CUDA(add_cuda_gemm)},
    {"recode", add_cpu_recode, nullptr},
    {"moe_choices_qglu", add_cpu_gemm, QC_ON_CUDA(add_cuda_gemm)},
    {"moe_choices_qgemm", add_cpu_gemm, QC_ON_CUDA(add_cuda_gemm)},
};

// A manifest that lists its kernels itself gets the first rows only: those of release 0.1.0. Add rows at the
// end.
#ifdef QC_TAKES_SDK_KERNELS
constexpr size_t taken_operations = std::size(format_operations);
#else
constexpr size_t taken_operations = 12;
#endif

}  // namespace
}  // namespace qc::kernels

void qc::sdk::add_format_operations(Plugin& plugin) {
  using namespace kernels;
  const FormatCode& format = format_code();
  const auto prepared_bytes = [](int64_t rows, int64_t cols) -> uint64_t {
    return format_code().geometry.prepared_bytes(rows, cols);
  };
  plugin.add_format({QC_FORMAT_SIZE, prepared_layout_tag, format.name, format.geometry.block_rows,
                     format.geometry.block_length, format.geometry.block_bytes, format.planes,
                     static_cast<uint64_t>(format.plane_count), prepared_bytes});
  for (size_t row = 0; row < taken_operations; ++row) {
    const FormatOperation& operation = format_operations[row];
    operation.on_cpu(plugin, operation.name);
    if (operation.on_cuda != nullptr) operation.on_cuda(plugin, operation.name);
  }
}
