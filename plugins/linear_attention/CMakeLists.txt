add_bundled_plugin(linear_attention MANIFEST ${manifests}/linear_attention.yaml SOURCES plugin.cpp
  CUDA_SOURCES kernels.cu rowwise.cu)
