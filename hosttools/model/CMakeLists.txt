# A checkpoint as a model's tensors: importing quantized schemes, and converting to a new file.
find_package(nlohmann_json 3.9 REQUIRED)

add_library(quixicore_model STATIC
  architecture.cpp config.cpp conversion.cpp data.cpp entry.cpp gguf_writer.cpp import_bitsandbytes.cpp
  import_floats.cpp import_integers.cpp importance.cpp importance_file.cpp integers.cpp layer.cpp magnitudes.cpp
  matrices.cpp metadata.cpp mix.cpp model.cpp packed_file.cpp recipe.cpp roles.cpp safetensors_writer.cpp
  scheme_settings.cpp schemes.cpp)
target_link_libraries(quixicore_model PUBLIC quixicore_containers quixicore_hosttools nlohmann_json::nlohmann_json)
target_compile_options(quixicore_model PRIVATE -O2)

# The data is compiled in, so that neither quixi nor the Python package needs a file beside it.
set(data_files "")
foreach(name architectures familiar_names layouts measured mixes schemes tensors)
  file(READ data/${name}.jsonc text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS data/${name}.jsonc)
  string(APPEND data_files "{\"${name}\", R\"data(${text})data\"},")
endforeach()
file(CONFIGURE OUTPUT model_data.inc CONTENT "@data_files@" @ONLY)
target_include_directories(quixicore_model PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

# One translation unit, so that the JSON library is compiled once.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(quixicore_model PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
