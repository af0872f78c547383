find_package(yaml-cpp REQUIRED)
# The target gained its namespace in 0.8.
if(NOT TARGET yaml-cpp::yaml-cpp)
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

add_library(quixicore_registry STATIC
  discovery.cpp
  expression.cpp
  expression_parser.cpp
  index.cpp
  manifest.cpp
  operation.cpp
  selection.cpp
  yaml.cpp
  yaml_parser.cpp)
target_link_libraries(quixicore_registry PUBLIC quixicore_headers quixicore_support PRIVATE yaml-cpp::yaml-cpp)
target_compile_options(quixicore_registry PRIVATE $<$<CONFIG:Release>:-O2>)
