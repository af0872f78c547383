quixicore_add_test(sdk SOURCES architectures_test.cpp choice_test.cpp description_test.cpp lattice_test.cpp numbers_test.cpp
  LIBRARIES quixicore_sdk)
target_include_directories(test_sdk PRIVATE ${PROJECT_SOURCE_DIR}/plugins/sdk/src)
target_compile_options(test_sdk PRIVATE -ffp-contract=off)

if(QUIXICORE_HAS_CUDA)
  # It has the driver's name, by which GpuScope looks among the loaded libraries.
  add_library(two_gpus SHARED two_gpus.cpp)
  target_include_directories(two_gpus SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
  set_target_properties(two_gpus PROPERTIES OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
    LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/two_gpus)
  quixicore_add_test(gpu_scope SOURCES gpu_scope_test.cpp ${PROJECT_SOURCE_DIR}/plugins/sdk/src/gpu_scope.cpp
    LIBRARIES two_gpus QuixiCore::headers ${CMAKE_DL_LIBS})
  target_include_directories(test_gpu_scope PRIVATE ${PROJECT_SOURCE_DIR}/plugins/sdk/include)
  # As RPATH, which comes before a real driver on LD_LIBRARY_PATH.
  target_link_options(test_gpu_scope PRIVATE LINKER:--disable-new-dtags)
endif()

add_test(NAME sdk.mistakes COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/mistakes.sh ${CMAKE_CXX_COMPILER} ${PROJECT_SOURCE_DIR})
