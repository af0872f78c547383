# What was written against version 1 keeps working. Mend the library, never these files.
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

# Both see only the kept headers, as a binary of that time did.
add_library(version1_plugin MODULE plugin.c)
add_executable(version1_host host.c)
foreach(target version1_plugin version1_host)
  target_include_directories(${target} PRIVATE include)
endforeach()
target_link_libraries(version1_host PRIVATE $<TARGET_FILE:quixicore>)
add_dependencies(version1_host quixicore)
set_target_properties(version1_host PROPERTIES BUILD_RPATH ${PROJECT_BINARY_DIR}/lib)
set_target_properties(version1_plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/plugins)
configure_file(plugin.yaml plugins/plugin.yaml COPYONLY)

add_test(NAME version1.binaries COMMAND version1_host ${CMAKE_CURRENT_BINARY_DIR}/plugins)
add_test(NAME version1.surface COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/surface.py
                                       $<TARGET_FILE:quixi> ${CMAKE_C_COMPILER})
