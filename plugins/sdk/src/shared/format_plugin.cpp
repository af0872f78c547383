#include "format_code.hpp"

namespace qc::sdk {

void add_format_operations(Plugin& plugin) {
  using namespace detail;
  const FormatCode& format = format_code();
  const auto prepared_bytes = [](int64_t rows, int64_t cols) -> uint64_t {
    return format_code().geometry.prepared_bytes(rows, cols);
  };
  plugin.add_format({QC_FORMAT_SIZE, prepared_layout_tag, format.name, format.geometry.block_rows,
                     format.geometry.block_length, format.geometry.block_bytes, format.planes,
                     static_cast<uint64_t>(format.plane_count), prepared_bytes});
  add_cpu_codec(plugin);
  add_cpu_gemm(plugin);
#ifdef QC_WITH_CUDA
  add_cuda_codec(plugin);
  add_cuda_gemm(plugin);
#endif
}

}  // namespace qc::sdk
