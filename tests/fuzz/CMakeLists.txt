# The targets are always built, and tested. With QUIXICORE_FUZZ, as scripts/fuzz sets it,
# they are libFuzzer programs too.
add_library(fuzz_targets STATIC targets.cpp)
target_link_libraries(fuzz_targets PUBLIC quixicore_model quixicore_registry)

if(QUIXICORE_FUZZ)
  foreach(reader gguf safetensors index manifest model)
    add_executable(fuzz_${reader} entry.cpp)
    target_compile_definitions(fuzz_${reader} PRIVATE QC_FUZZ_TARGET=${reader})
    target_link_libraries(fuzz_${reader} PRIVATE fuzz_targets -fsanitize=fuzzer)
  endforeach()
  foreach(format IN LISTS QUIXICORE_FORMATS)
    add_dependencies(fuzz_model qc_${format})
  endforeach()
endif()

quixicore_add_test(fuzz SOURCES targets_test.cpp LIBRARIES fuzz_targets)
target_compile_definitions(test_fuzz PRIVATE QUIXICORE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_dependencies(test_fuzz quixicore_plugins)
