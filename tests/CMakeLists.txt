find_package(doctest REQUIRED)
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

add_library(test_support STATIC support/main.cpp)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC doctest::doctest)

# One program, build/bin/test_NAME, and one CTest entry. SUITES makes an entry for each doctest suite
# instead, so that a suite that needs a GPU or outside data shows as skipped by itself.
function(quixicore_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES;SUITES")
  add_executable(test_${name} ${arg_SOURCES})
  target_link_libraries(test_${name} PRIVATE test_support ${arg_LIBRARIES})
  # Test code is large and does little work, so its compile time matters more than its speed.
  target_compile_options(test_${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
  list(JOIN arg_SUITES "," named_suites)
  add_test(NAME ${name} COMMAND test_${name} --test-suite-exclude=${named_suites})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77)
  foreach(suite IN LISTS arg_SUITES)
    add_test(NAME ${name}.${suite} COMMAND test_${name} --test-suite=${suite})
    set_tests_properties(${name}.${suite} PROPERTIES SKIP_RETURN_CODE 77)
  endforeach()
endfunction()

foreach(part registry core checkpoint sdk operations quantization oracle simulator checkpoint_api cli python ggml gpu bench package version1 fuzz)
  add_subdirectory(${part})
endforeach()
