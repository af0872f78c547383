cmake_minimum_required(VERSION 3.22)
project(sparse24 LANGUAGES CXX)

find_package(QuixiCore REQUIRED)
quixicore_enable_cuda()
quixicore_add_plugin(sparse24 MANIFEST sparse24.yaml FORMAT sparse24.hpp
  SOURCES plugin.cpp CUDA_SOURCES sparse_gemv.cu)
