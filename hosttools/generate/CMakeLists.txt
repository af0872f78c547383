# The reference host behind `quixi generate`. It holds no kernel and links no CUDA.
find_package(nlohmann_json 3.9 REQUIRED)

add_library(quixicore_generate STATIC architecture.cpp generator.cpp memory.cpp parameters.cpp transformer.cpp)
target_link_libraries(quixicore_generate PUBLIC quixicore_checkpoint quixicore_hosttools nlohmann_json::nlohmann_json)
target_compile_options(quixicore_generate PRIVATE -O1)
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(quixicore_generate PROPERTIES UNITY_BUILD ON)
endif()
