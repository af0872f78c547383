cmake_minimum_required(VERSION 3.22)
project(QuixiCore VERSION 0.2.0 LANGUAGES C CXX)

option(QUIXICORE_TESTS "Build the tests" ON)
option(QUIXICORE_WERROR "Treat warnings as errors" OFF)
set(QUIXICORE_FORMATS "" CACHE STRING "The weight formats to build; all when empty")
set(QUIXICORE_CUDA_FORMATS "" CACHE STRING "Those of them that get CUDA kernels; all when empty")

include(cmake/Settings.cmake)
include(cmake/Package.cmake)

foreach(part support registry core plugins hosttools bench)
  add_subdirectory(${part})
endforeach()
if(QUIXICORE_TESTS)
  add_subdirectory(tests)
endif()

# All that is installed, without the tests.
add_custom_target(product)
add_dependencies(product quixi quixi-bench quixicore_plugins)
