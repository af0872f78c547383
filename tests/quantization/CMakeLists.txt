quixicore_add_test(quantization
  SOURCES act_quant_test.cpp qgemm_int_test.cpp tiles_test.cpp ../operations/devices.cpp
  LIBRARIES quixicore_harness
  SUITES gpu)
target_include_directories(test_quantization PRIVATE
  ${PROJECT_SOURCE_DIR}/tests/operations ${PROJECT_SOURCE_DIR}/plugins/quantization ${PROJECT_SOURCE_DIR}/plugins/sdk/include
  ${PROJECT_SOURCE_DIR}/plugins)
add_dependencies(test_quantization quixicore_plugins)
