add_bundled_plugin(activations MANIFEST ${manifests}/activations.yaml SOURCES plugin.cpp CUDA_SOURCES rowwise.cu)
