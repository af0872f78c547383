add_bundled_plugin(utils MANIFEST ${manifests}/utils.yaml SOURCES plugin.cpp CUDA_SOURCES hadamard.cu rowwise.cu)
