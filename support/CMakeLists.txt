# What the core, the tools and the benchmark share. {fmt} is compiled in, so nothing needs it at run time.
find_package(fmt 8 REQUIRED)

add_library(quixicore_support STATIC names.cpp text.cpp)
target_include_directories(quixicore_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(quixicore_support PRIVATE fmt::fmt-header-only)
target_compile_options(quixicore_support PRIVATE -O1)
