add_bundled_plugin(sampling MANIFEST ${manifests}/sampling.yaml SOURCES plugin.cpp CUDA_SOURCES blockwise.cu)
