foreach(device cpu cuda)
  add_test(NAME oracle.${device}
           COMMAND sh -c "exec \"\${QUIXICORE_TORCH_PYTHON:-$0}\" -B \"$@\"" ${Python3_EXECUTABLE}
                   ${CMAKE_CURRENT_SOURCE_DIR}/run.py ${device})
  set_tests_properties(oracle.${device} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endforeach()
