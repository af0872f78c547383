_quixicore_architectures(architectures)
list(JOIN architectures "," architectures)
set(environment CMAKE=${CMAKE_COMMAND} CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER}
                CMAKE_GENERATOR=${CMAKE_GENERATOR} CUDA=${QUIXICORE_HAS_CUDA} ARCHITECTURES=${architectures}
                CMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER}
                CMAKE_CUDA_COMPILER_LAUNCHER=${CMAKE_CUDA_COMPILER_LAUNCHER})

function(add_package_tests script)
  foreach(case IN LISTS ARGN)
    add_test(NAME package.${case}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${case} ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
    # Installing writes a list of files into the build tree, so two cannot run at once.
    set_tests_properties(package.${case} PROPERTIES
      ENVIRONMENT "${environment}" SKIP_RETURN_CODE 77 RESOURCE_LOCK install)
  endforeach()
endfunction()

add_package_tests(use_package.sh cmake pkg-config build-tree)
add_package_tests(add_format.sh new-format faults rebuild nf4 row_codebook sparse24)
add_package_tests(add_operation.sh leaky_relu version1)
add_package_tests(pip_install.sh pip)
