find_package(nlohmann_json REQUIRED)
find_package(TBB REQUIRED)
find_package(Threads REQUIRED)

# Free of doctest, so that a program can check a third party's plugin with it.
add_library(quixicore_harness STATIC
  harness/arithmetic.cpp harness/case.cpp harness/compare.cpp harness/declaration.cpp harness/guarded.cpp
  harness/harness.cpp harness/operands.cpp harness/oracle.cpp harness/sizes.cpp harness/staging.cpp harness/suite.cpp)
target_include_directories(quixicore_harness PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(quixicore_harness PUBLIC quixicore_hosttools PRIVATE nlohmann_json::nlohmann_json Threads::Threads)
target_compile_options(quixicore_harness PRIVATE -O1)

add_library(faulty MODULE faulty/faulty.cpp)
target_link_libraries(faulty PRIVATE quixicore_headers)
set_target_properties(faulty PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/faulty)
configure_file(faulty/faulty.yaml faulty/faulty.yaml COPYONLY)

quixicore_add_test(operations
  SOURCES conformance_test.cpp devices.cpp encoders_test.cpp harness_test.cpp host_test.cpp known_blocks_test.cpp
          large_test.cpp prepare_test.cpp products.cpp qgemm_numbers_test.cpp qgemm_streams_test.cpp vectors_test.cpp
          experts_test.cpp fusions_test.cpp routes.cpp scales_test.cpp selection_test.cpp
  LIBRARIES quixicore_harness TBB::tbb
  SUITES data gpu gpu_data gpu_smoke)
add_dependencies(test_operations faulty quixicore_plugins)
