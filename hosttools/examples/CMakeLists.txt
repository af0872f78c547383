# A project of its own: cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(QuixiCoreExamples LANGUAGES C)

option(WITH_CXX "Build the C++ examples too" ON)
if(WITH_CXX)
  enable_language(CXX)
endif()

find_package(QuixiCore 0.1 REQUIRED)

add_executable(multiply_c multiply.c)
target_link_libraries(multiply_c PRIVATE QuixiCore::quixicore)

if(WITH_CXX)
  add_executable(multiply_cpp multiply.cpp)
  target_link_libraries(multiply_cpp PRIVATE QuixiCore::quixicore)

  add_executable(load_weights load_weights.cpp)
  target_link_libraries(load_weights PRIVATE QuixiCore::checkpoint)
endif()
