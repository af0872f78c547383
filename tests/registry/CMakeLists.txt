quixicore_add_test(registry
  SOURCES expression_test.cpp index_test.cpp manifest_test.cpp yaml_test.cpp
  LIBRARIES quixicore_registry)
target_compile_definitions(test_registry PRIVATE QUIXICORE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
