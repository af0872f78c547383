quixicore_add_test(sdk SOURCES choice_test.cpp description_test.cpp lattice_test.cpp numbers_test.cpp LIBRARIES quixicore_sdk)
target_include_directories(test_sdk PRIVATE ${PROJECT_SOURCE_DIR}/plugins/sdk/src/shared)
target_compile_options(test_sdk PRIVATE -ffp-contract=off)

add_test(NAME sdk.mistakes COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/mistakes.sh ${CMAKE_CXX_COMPILER} ${PROJECT_SOURCE_DIR})
