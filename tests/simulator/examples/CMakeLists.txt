# Only examples have a codebook, or decode whole blocks. These targets give the simulated copies their sources.
set(QUIXICORE_PLUGIN_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(at ${PROJECT_SOURCE_DIR}/hosttools/examples/formats)
quixicore_add_plugin(row_codebook MANIFEST ${at}/row_codebook/row_codebook.yaml FORMAT ${at}/row_codebook/row_codebook.hpp)
quixicore_add_plugin(sparse24 MANIFEST ${at}/sparse24/sparse24.yaml FORMAT ${at}/sparse24/sparse24.hpp
  SOURCES ${at}/sparse24/plugin.cpp CUDA_SOURCES ${at}/sparse24/sparse_gemv.cu)
