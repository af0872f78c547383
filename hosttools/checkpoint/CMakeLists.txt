find_path(RAPIDJSON_HEADERS rapidjson/reader.h REQUIRED)

add_library(quixicore_containers STATIC
  checkpoint.cpp checks.cpp gguf.cpp gguf_reader.cpp header.cpp json_walk.cpp locate.cpp mapped_file.cpp
  safetensors.cpp shard_index.cpp source.cpp tensor.cpp)
target_include_directories(quixicore_containers PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_include_directories(quixicore_containers SYSTEM PRIVATE ${RAPIDJSON_HEADERS})
target_link_libraries(quixicore_containers PUBLIC quixicore_support)
target_compile_options(quixicore_containers PRIVATE -O2)

# As one translation unit this compiles in half the time. -DCMAKE_UNITY_BUILD=OFF gives a command per file.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(quixicore_containers PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
endif()
