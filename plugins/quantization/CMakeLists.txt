add_bundled_plugin(quantization MANIFEST ${manifests}/quantization.yaml
  SOURCES act_quant_cpu.cpp int8_gemm_cpu.cpp plugin.cpp
  CUDA_SOURCES act_quant.cu act_quant_cuda.cpp int8_gemm.cu turboquant.cu)
