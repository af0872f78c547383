function(add_oracle_test device)
  add_test(NAME oracle.${device}
           COMMAND sh -c "exec \"\${QUIXICORE_TORCH_PYTHON:-$0}\" -B \"$@\"" ${Python3_EXECUTABLE}
                   ${CMAKE_CURRENT_SOURCE_DIR}/run.py $<TARGET_FILE:quixicore> ${device} ${ARGN})
  set_tests_properties(oracle.${device} PROPERTIES SKIP_RETURN_CODE 77)
endfunction()

add_oracle_test(cpu)
add_oracle_test(cuda)
if(QUIXICORE_HAS_CUDA)
  add_oracle_test(simulated test_matmul test_linear_attention test_ssm test_training)
  set_tests_properties(oracle.simulated PROPERTIES ENVIRONMENT QUIXICORE_PLUGIN_PATH=${PROJECT_BINARY_DIR}/simulated)
endif()
