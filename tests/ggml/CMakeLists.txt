if(NOT TARGET ggml-quixi)
  add_test(NAME ggml COMMAND sh -c "echo 'skipped: there is no build of llama.cpp; see CONTRIBUTING.md'; exit 77")
  set_tests_properties(ggml PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()
find_package(Boost REQUIRED COMPONENTS program_options)
find_package(Threads REQUIRED)
set(programs ${QUIXICORE_LLAMA_CPP_BUILD}/bin)

quixicore_add_test(ggml SOURCES weights_test.cpp LIBRARIES ggml_libraries Threads::Threads)
target_compile_definitions(test_ggml PRIVATE "LLAMA_CPP_PROGRAMS=\"${programs}\"")

add_executable(llama_logits llama_logits.cpp)
target_link_libraries(llama_logits PRIVATE ggml_libraries ${programs}/libllama.so Boost::program_options)
target_compile_options(llama_logits PRIVATE -O1)

# Stands in for a ggml of another version.
add_library(other_ggml MODULE other_ggml.c)
set_target_properties(other_ggml PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})

set(parts Loading Operations Models Server Perplexity)
list(TRANSFORM parts PREPEND test_llama_cpp.)
foreach(part IN LISTS parts ITEMS test_mixes.Mixes)
  string(REGEX REPLACE ".*[.]" "" name ${part})
  string(TOLOWER ${name} name)
  add_test(NAME ggml.${name}
           COMMAND sh -c "exec \"\${QUIXICORE_TORCH_PYTHON:-$0}\" -B \"$@\"" ${Python3_EXECUTABLE}
                   ${PROJECT_SOURCE_DIR}/tests/python/run.py cpu ${part})
  set_tests_properties(ggml.${name} PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT
    "PYTHONPATH=${PROJECT_BINARY_DIR}/python:${CMAKE_CURRENT_SOURCE_DIR};QUIXICORE_LLAMA_CPP_BUILD=${QUIXICORE_LLAMA_CPP_BUILD}")
endforeach()
