add_bundled_plugin(serving MANIFEST ${manifests}/serving.yaml
  SOURCES plugin.cpp CUDA_SOURCES attention.cu grouped_attention.cu latent_attention.cu short_attention.cu prefill.cu rowwise.cu)
