add_bundled_plugin(matmul MANIFEST ${manifests}/matmul.yaml SOURCES plugin.cpp
  CUDA_SOURCES bytes.cu halves.cu plain.cu)

if(QUIXICORE_HAS_CUDA AND TARGET CUDA::cublasLt)
  target_sources(qc_matmul PRIVATE cublaslt.cpp)
  target_compile_definitions(qc_matmul PRIVATE QC_WITH_CUBLASLT)
  target_link_libraries(qc_matmul PRIVATE ${CMAKE_DL_LIBS})
endif()
