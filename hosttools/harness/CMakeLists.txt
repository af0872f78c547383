# The conformance suite, for `quixi verify` and the tests. It reaches kernels through the public API only.
find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

add_library(quixicore_harness STATIC
  case.cpp compare.cpp contents.cpp corruptions.cpp declaration.cpp expressions.cpp format_checks.cpp guarded.cpp
  harness.cpp marks.cpp operands.cpp oracle.cpp quantization_sizes.cpp sizes.cpp staging.cpp suite.cpp expert_sizes.cpp
  sampling_sizes.cpp dense_sizes.cpp sequence_sizes.cpp transformer_sizes.cpp)
target_link_libraries(quixicore_harness PUBLIC quixicore_hosttools quixicore_registry PRIVATE nlohmann_json::nlohmann_json Threads::Threads)
target_compile_options(quixicore_harness PRIVATE -O1)
