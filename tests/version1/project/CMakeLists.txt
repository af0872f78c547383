# A C++ host and a plugin on the SDK, whose sources must build against every later release.
cmake_minimum_required(VERSION 3.22)
project(version1 LANGUAGES CXX)

find_package(QuixiCore REQUIRED)
quixicore_enable_cuda()
quixicore_add_plugin(kept MANIFEST kept.yaml FORMAT kept.hpp SOURCES plugin.cpp CUDA_SOURCES kernel.cu)

add_executable(host host.cpp)
target_compile_features(host PRIVATE cxx_std_20)
target_link_libraries(host PRIVATE QuixiCore::quixicore)
