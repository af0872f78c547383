add_bundled_plugin(moe MANIFEST ${manifests}/moe.yaml
  SOURCES grouped_cpu.cpp dispatch.cpp layer.cpp product_by_ids.cpp plugin.cpp CUDA_SOURCES grouped.cu jobs.cu)
