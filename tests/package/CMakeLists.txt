foreach(way cmake pkg-config build-tree)
  add_test(NAME package.${way}
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/use_package.sh ${way} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
  set(environment CMAKE=${CMAKE_COMMAND} CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER}
                  CMAKE_GENERATOR=${CMAKE_GENERATOR})
  # Installing writes a list of files into the build tree, so two cannot run at once.
  set_tests_properties(package.${way} PROPERTIES
    ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77 RESOURCE_LOCK install)
endforeach()
