# What the CLI, the benchmark and the tests share. It uses the public API only and links no CUDA.
find_package(nlohmann_json REQUIRED)

add_library(quixicore_hosttools STATIC
  formats.cpp numbers.cpp records.cpp reference.cpp samples.cpp stream.cpp tensor.cpp timing.cpp weights.cpp)
target_include_directories(quixicore_hosttools PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_link_libraries(quixicore_hosttools PUBLIC quixicore quixicore_support PRIVATE nlohmann_json::nlohmann_json)
