find_package(nlohmann_json 3.9 REQUIRED)
find_package(yaml-cpp REQUIRED)

set(committed_metadata "")
foreach(name backend.yaml kernels.yaml quant-formats.yaml)
  set(path ${PROJECT_SOURCE_DIR}/.quixicore/${name})
  set(content "")
  if(EXISTS ${path})
    file(READ ${path} content)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endif()
  string(APPEND committed_metadata "{\"${name}\", R\"yaml(${content})yaml\"},")
endforeach()
configure_file(committed_metadata.hpp.in committed_metadata.hpp @ONLY)

add_library(test_cli_row8 MODULE row8_plugin.cpp)
target_link_libraries(test_cli_row8 PRIVATE QuixiCore::headers)
set_target_properties(test_cli_row8 PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

quixicore_add_test(cli
  SOURCES checkpoints.cpp coverage.cpp new_formats.cpp quixi.cpp raw_files.cpp registry_commands.cpp usage.cpp
  LIBRARIES quixicore_hosttools nlohmann_json::nlohmann_json $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>
  SUITES cuda_build outside sources terminal)
target_include_directories(test_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR} ${PROJECT_SOURCE_DIR}/plugins/sdk/src)
_quixicore_architectures(architectures)
list(JOIN architectures " " architectures)
target_compile_definitions(test_cli PRIVATE "QC_ARCHITECTURES=\"${architectures}\"")
add_dependencies(test_cli quixi quixicore_plugins test_cli_row8)
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(test_cli PROPERTIES UNITY_BUILD ON)
endif()

add_test(NAME cli.operations_page
         COMMAND Python3::Interpreter -B ${PROJECT_SOURCE_DIR}/hosttools/docs/operations_page.py $<TARGET_FILE:quixi> --check)
