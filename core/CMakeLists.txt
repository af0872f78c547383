add_library(quixicore_headers INTERFACE)
add_library(QuixiCore::headers ALIAS quixicore_headers)
target_include_directories(quixicore_headers INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/include)

find_package(Boost 1.74 CONFIG REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
find_package(Threads REQUIRED)

add_library(quixicore SHARED
  src/api.cpp
  src/arguments.cpp
  src/describe.cpp
  src/errors.cpp
  src/library.cpp
  src/loader.cpp
  src/memory.cpp
  src/plan.cpp
  src/run.cpp
  src/settings.cpp
  src/shapes.cpp
  src/weights.cpp)
add_library(QuixiCore::quixicore ALIAS quixicore)
target_link_libraries(quixicore
  PUBLIC quixicore_headers
  PRIVATE quixicore_registry Boost::headers nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(quixicore PRIVATE BOOST_DLL_USE_STD_FS QUIXICORE_VERSION="${PROJECT_VERSION}")
target_compile_options(quixicore PRIVATE $<$<CONFIG:Release>:-O2>)
# Rarely run, and slow to optimise.
set_source_files_properties(src/describe.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O1>)
# nodelete: plugins are never unloaded, and they keep pointers into this library.
target_link_options(quixicore PRIVATE LINKER:-z,nodelete)
quixicore_publish(quixicore)
