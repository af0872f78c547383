cmake_minimum_required(VERSION 3.22)
project(row_codebook LANGUAGES CXX)

find_package(QuixiCore REQUIRED)
quixicore_enable_cuda()
quixicore_add_plugin(row_codebook MANIFEST row_codebook.yaml FORMAT row_codebook.hpp)
