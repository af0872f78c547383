add_test(NAME gpu_runner COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/test_run.py ${PROJECT_BINARY_DIR})
