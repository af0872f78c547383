find_package(nlohmann_json REQUIRED)
find_package(TBB REQUIRED)

add_library(faulty MODULE faulty/faulty.cpp)
target_link_libraries(faulty PRIVATE quixicore_headers)
set_target_properties(faulty PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/faulty)
configure_file(faulty/faulty.yaml faulty/faulty.yaml COPYONLY)

quixicore_add_test(operations
  SOURCES conformance_test.cpp devices.cpp encoders_test.cpp harness_test.cpp host_test.cpp known_blocks_test.cpp
          large_test.cpp prepare_test.cpp products.cpp qgemm_int8_test.cpp qgemm_numbers_test.cpp qgemm_streams_test.cpp vectors_test.cpp
          contract_test.cpp decoding_test.cpp embedding_test.cpp experts_test.cpp fusions_test.cpp routes.cpp scales_test.cpp selection_test.cpp
  LIBRARIES quixicore_harness nlohmann_json::nlohmann_json TBB::tbb
  SUITES data gpu gpu_data gpu_smoke)
add_dependencies(test_operations faulty quixicore_plugins)
target_include_directories(test_operations PRIVATE ${PROJECT_SOURCE_DIR}/plugins/sdk/include)
set(conformance_record ${PROJECT_SOURCE_DIR}/.quixicore/conformance.jsonl)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${conformance_record})
file(READ ${conformance_record} recorded)
file(CONFIGURE OUTPUT recorded_conformance.inc CONTENT "R\"json(@recorded@)json\"\n" @ONLY)
target_include_directories(test_operations PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
