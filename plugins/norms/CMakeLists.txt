add_bundled_plugin(norms MANIFEST ${manifests}/norms.yaml SOURCES plugin.cpp CUDA_SOURCES rowwise.cu)
