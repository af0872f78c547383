cmake_minimum_required(VERSION 3.22)
project(nf4 LANGUAGES CXX)

find_package(QuixiCore REQUIRED)
quixicore_enable_cuda()
quixicore_add_plugin(nf4 MANIFEST nf4.yaml FORMAT nf4.hpp)
