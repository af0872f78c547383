// The functions that the table in operations.cpp names. Each registers one kernel for the plugin's format.
#pragma once

#include <kernels/format/code.hpp>

namespace qc::kernels {

using AddKernel = void(Plugin& plugin, const char* operation);

AddKernel add_cpu_quantize, add_cpu_put_codes, add_cpu_dequantize, add_cpu_look_up, add_cpu_prepare,
    add_cpu_unprepare, add_cpu_gemm, add_cpu_recode;
AddKernel add_cuda_quantize, add_cuda_dequantize, add_cuda_look_up, add_cuda_prepare, add_cuda_unprepare,
    add_cuda_gemm;

template <class K>
void add_for_format(Plugin& plugin, const char* operation, int32_t device_type) {
  plugin.add<K>(operation, device_type, format_code().name);
}

}  // namespace qc::kernels
