cmake_minimum_required(VERSION 3.22)
project(leaky_relu LANGUAGES CXX)

find_package(QuixiCore REQUIRED)
quixicore_enable_cuda()
quixicore_add_plugin(leaky_relu MANIFEST leaky_relu.yaml SOURCES plugin.cpp CUDA_SOURCES kernel.cu)
