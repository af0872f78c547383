find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)

quixicore_add_test(checkpoint_api
  SOURCES listing_test.cpp loading_test.cpp refusals_test.cpp ../operations/devices.cpp
  LIBRARIES quixicore_checkpoint quixicore_harness nlohmann_json::nlohmann_json Threads::Threads
  SUITES gpu)
add_dependencies(test_checkpoint_api quixicore_plugins)

add_test(NAME checkpoint_api.exports COMMAND ${CMAKE_COMMAND}
  -DLIBRARY=$<TARGET_FILE:quixicore_checkpoint>
  -DHEADER=${PROJECT_SOURCE_DIR}/hosttools/checkpoint_api/include/quixicore/checkpoint.h
  -DNM=${CMAKE_NM} -DREADELF=${CMAKE_READELF} -P ${PROJECT_SOURCE_DIR}/tests/core/exports.cmake)

if(TARGET simulated_plugins)
  add_test(NAME simulator.checkpoint_api COMMAND test_checkpoint_api --test-suite=gpu --test-case-exclude=*large*)
  set_tests_properties(simulator.checkpoint_api PROPERTIES ENVIRONMENT QUIXICORE_PLUGIN_PATH=${PROJECT_BINARY_DIR}/simulated)
endif()
