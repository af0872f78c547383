# A checkpoint as a model's tensors: importing quantized schemes, and converting to a new file.
find_package(nlohmann_json 3.9 REQUIRED)

add_library(quixicore_model STATIC
  config.cpp conversion.cpp entry.cpp gguf_writer.cpp import_floats.cpp import_int4.cpp importance.cpp int4.cpp
  layer.cpp matrices.cpp model.cpp packed_file.cpp recipe.cpp safetensors_writer.cpp schemes.cpp)
target_link_libraries(quixicore_model PUBLIC quixicore_checkpoint quixicore_hosttools PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(quixicore_model PRIVATE -O2)

# One translation unit, so that the JSON library is compiled once.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(quixicore_model PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
