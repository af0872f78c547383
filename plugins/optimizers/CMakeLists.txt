add_bundled_plugin(optimizers MANIFEST ${manifests}/optimizers.yaml SOURCES plugin.cpp CUDA_SOURCES rowwise.cu)
