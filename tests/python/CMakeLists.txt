add_library(probe MODULE probe.c)
target_link_libraries(probe PRIVATE QuixiCore::headers)
set_target_properties(probe PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/probe)
configure_file(probe.yaml ${PROJECT_BINARY_DIR}/python/probe/probe.yaml COPYONLY)

# An entry for each part that may lack what it needs, so that it shows as skipped by itself.
function(add_python_test name device)
  add_test(NAME python.${name}
           COMMAND sh -c "exec \"\${QUIXICORE_TORCH_PYTHON:-$0}\" -B \"$@\"" ${Python3_EXECUTABLE}
                   ${CMAKE_CURRENT_SOURCE_DIR}/run.py ${device} ${ARGN})
  set_tests_properties(python.${name} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endfunction()

file(STRINGS on_both_devices.txt on_both_devices)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS on_both_devices.txt)
add_python_test(cpu cpu ${on_both_devices} test_imports test_safe_output test_parallel)
add_python_test(files cpu test_folders test_accounting test_choosing test_version1)
add_python_test(calibration cpu test_rounding test_calibration)
add_python_test(every_model cpu test_every_model.sample)
add_python_test(peft cpu test_peft)
add_python_test(offloading cpu test_offloading)
add_python_test(cuda cuda ${on_both_devices} test_gpu.Torch test_peft test_offloading test_calibration.InPython)
add_python_test(streams cpu test_streams)
add_python_test(cupy cuda test_gpu.CuPy)
add_python_test(real_model cpu test_real_model)
add_python_test(real_transformers cpu test_real_transformers)
foreach(producer AutoAwq CompressedTensors GptqModel Hqq ModelOpt Transformers)
  add_python_test(producer.${producer} cpu test_producers.${producer})
endforeach()
