add_bundled_plugin(matmul MANIFEST ${manifests}/matmul.yaml SOURCES plugin.cpp
  CUDA_SOURCES bytes.cu halves.cu plain.cu)
