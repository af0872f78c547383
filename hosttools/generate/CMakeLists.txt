# The reference host behind `quixi generate`. It holds no kernel and links no CUDA.
add_library(quixicore_generate STATIC architecture.cpp generator.cpp memory.cpp parameters.cpp transformer.cpp)
target_link_libraries(quixicore_generate PUBLIC quixicore_model)
target_compile_options(quixicore_generate PRIVATE -O1)
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(quixicore_generate PROPERTIES UNITY_BUILD ON)
endif()
