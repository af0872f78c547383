add_test(NAME bench COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/test_bench.py $<TARGET_FILE:quixi-bench>)
quixicore_add_test(tuning SOURCES fit_test.cpp LIBRARIES quixicore_tuning)
