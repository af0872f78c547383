cmake_minimum_required(VERSION 3.22)
project(QuixiCore VERSION 0.1.0 LANGUAGES C CXX)

option(QUIXICORE_TESTS "Build the tests" ON)
option(QUIXICORE_WERROR "Treat warnings as errors" OFF)
set(QUIXICORE_FORMATS "" CACHE STRING "The weight formats to build; all when empty")

include(cmake/Settings.cmake)

foreach(part registry core plugins hosttools bench tests)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${part}/CMakeLists.txt)
    if(NOT part STREQUAL "tests" OR QUIXICORE_TESTS)
      add_subdirectory(${part})
    endif()
  endif()
endforeach()
