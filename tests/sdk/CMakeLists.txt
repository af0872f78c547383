quixicore_add_test(sdk SOURCES choice_test.cpp description_test.cpp LIBRARIES quixicore_sdk SUITES data)
target_include_directories(test_sdk PRIVATE ${PROJECT_SOURCE_DIR}/plugins/sdk/src/shared)
target_compile_options(test_sdk PRIVATE -ffp-contract=off)
