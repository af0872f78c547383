add_bundled_plugin(moe MANIFEST ${manifests}/moe.yaml
  SOURCES grouped_cpu.cpp layer.cpp plugin.cpp CUDA_SOURCES grouped.cu jobs.cu)
