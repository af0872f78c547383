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
  text.cpp
  yaml.cpp
  yaml_parser.cpp)
target_include_directories(quixicore_registry PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(quixicore_registry PUBLIC quixicore_headers PRIVATE yaml-cpp::yaml-cpp)
target_compile_options(quixicore_registry PRIVATE $<$<CONFIG:Release>:-O2>)
