add_bundled_plugin(attention MANIFEST ${manifests}/attention.yaml
  SOURCES attention_cpu.cpp plugin.cpp CUDA_SOURCES backward.cu forward.cu rowwise.cu)
