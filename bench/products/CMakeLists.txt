find_package(Boost 1.71 REQUIRED COMPONENTS program_options)

set(revision_source ${CMAKE_CURRENT_BINARY_DIR}/revision.cpp)
add_custom_target(bench_revision
  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DOUTPUT=${revision_source}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/WriteRevision.cmake
  BYPRODUCTS ${revision_source}
  COMMENT "Recording the commit")

add_executable(quixi-bench
  baselines.cpp cases.cpp conversions.cpp eight_bits.cpp fusions.cpp main.cpp options.cpp qgemm.cpp
  summary.cpp ${revision_source})
add_dependencies(quixi-bench bench_revision)
target_link_libraries(quixi-bench PRIVATE quixicore_hosttools Boost::program_options)
# The time is the GPU's, so compile time matters more than speed.
target_compile_options(quixi-bench PRIVATE -O1)

if(QUIXICORE_HAS_CUDA)
  # CMake 3.25 knows no flag for C++20 in CUDA, and these kernels need none of it.
  add_library(bench_kernels STATIC gpu_kernels.cu)
  _quixicore_architectures(architectures)
  set_target_properties(bench_kernels PROPERTIES
    CUDA_STANDARD 17 CUDA_ARCHITECTURES "${architectures}")
  target_link_libraries(quixi-bench PRIVATE bench_kernels CUDA::cudart)
  set_target_properties(quixi-bench PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  if(TARGET CUDA::cublas)
    target_sources(quixi-bench PRIVATE gpu_cublas.cpp)
    target_link_libraries(quixi-bench PRIVATE CUDA::cublas)
  endif()
endif()

target_compile_definitions(quixi-bench PRIVATE
  QUIXICORE_HAS_CUDA=$<BOOL:${QUIXICORE_HAS_CUDA}>
  QUIXICORE_HAS_CUBLAS=$<TARGET_EXISTS:CUDA::cublas>
  QUIXICORE_COMPILER="${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}"
  QUIXICORE_BUILD_TYPE="$<CONFIG>")

install(TARGETS quixi-bench RUNTIME DESTINATION bin)
