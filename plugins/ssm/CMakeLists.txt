add_bundled_plugin(ssm MANIFEST ${manifests}/ssm.yaml SOURCES plugin.cpp CUDA_SOURCES convolution.cu scan.cu ssd.cu)
