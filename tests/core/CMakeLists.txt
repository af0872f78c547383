set(plugin_folder ${CMAKE_CURRENT_BINARY_DIR}/plugins)

# Strict C99, which also proves that the public headers are.
function(add_test_plugin name source)
  add_library(test_plugin_${name} MODULE plugins/${source})
  target_link_libraries(test_plugin_${name} PRIVATE quixicore_headers)
  target_compile_definitions(test_plugin_${name} PRIVATE ${ARGN})
  target_compile_options(test_plugin_${name} PRIVATE -pedantic-errors)
  set_target_properties(test_plugin_${name} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${plugin_folder} C_STANDARD 99 C_EXTENSIONS OFF)
  add_dependencies(test_core test_plugin_${name})
endfunction()

find_package(nlohmann_json REQUIRED)
find_package(Threads REQUIRED)
quixicore_add_test(core
  SOURCES json.cpp loading_test.cpp planning_test.cpp registry_test.cpp running_test.cpp schema_test.cpp
          speed_test.cpp stage.cpp
  LIBRARIES quixicore nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS}
  SUITES speed)
target_compile_definitions(test_core PRIVATE
  QUIXICORE_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  QUIXICORE_LIBRARY="$<TARGET_FILE:quixicore>"
  QUIXICORE_PLUGIN_DIR="${QUIXICORE_PLUGIN_OUTPUT_DIRECTORY}"
  QUIXICORE_TEST_PLUGIN_DIR="${plugin_folder}")
# The kernels are stand-ins, so optimising these tests would only slow the build.
target_compile_options(test_core PRIVATE -O0)

add_test_plugin(acme acme.c)
add_test_plugin(puppet puppet.c)
add_test_plugin(no_entry broken.c)
add_test_plugin(unresolved broken.c UNRESOLVED)

add_test(NAME core.exports COMMAND ${CMAKE_COMMAND}
  -DLIBRARY=$<TARGET_FILE:quixicore> -DHEADER=${PROJECT_SOURCE_DIR}/core/include/quixicore/quixicore.h
  -DNM=${CMAKE_NM} -DREADELF=${CMAKE_READELF} -P ${CMAKE_CURRENT_SOURCE_DIR}/exports.cmake)
