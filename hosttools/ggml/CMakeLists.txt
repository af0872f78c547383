# libggml-quixi.so, which goes beside the programs of a llama.cpp that is already built. See scripts/llama-cpp.
set(QUIXICORE_LLAMA_CPP_BUILD "" CACHE PATH "The build folder of the llama.cpp to make a back end for")
if(NOT QUIXICORE_LLAMA_CPP_BUILD)
  return()
endif()
load_cache(${QUIXICORE_LLAMA_CPP_BUILD} READ_WITH_PREFIX llama_ CMAKE_HOME_DIRECTORY CMAKE_BUILD_TYPE BUILD_SHARED_LIBS)
# A debug build of ggml asserts that it is given its own buffers.
if(NOT llama_BUILD_SHARED_LIBS OR NOT llama_CMAKE_BUILD_TYPE MATCHES "Rel")
  message(FATAL_ERROR "${QUIXICORE_LLAMA_CPP_BUILD} must be a release build of llama.cpp, with shared libraries")
endif()
set(ggml ${llama_CMAKE_HOME_DIRECTORY}/ggml)
set(programs ${QUIXICORE_LLAMA_CPP_BUILD}/bin)

add_library(ggml_libraries INTERFACE)
target_include_directories(ggml_libraries SYSTEM INTERFACE ${ggml}/include ${ggml}/src ${llama_CMAKE_HOME_DIRECTORY}/include)
target_compile_definitions(ggml_libraries INTERFACE GGML_SHARED LLAMA_SHARED)
target_link_libraries(ggml_libraries INTERFACE ${programs}/libggml.so ${programs}/libggml-base.so)

add_executable(note_ggml_facts note_ggml_facts.cpp)
target_link_libraries(note_ggml_facts PRIVATE ggml_libraries)
set_target_properties(note_ggml_facts PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_custom_command(OUTPUT facts.cpp COMMAND note_ggml_facts facts.cpp DEPENDS note_ggml_facts)

add_library(ggml-quixi MODULE facts.cpp
  attention.cpp backend.cpp buffer.cpp call.cpp device.cpp entry.cpp executor.cpp graph.cpp library.cpp norm.cpp
  patterns.cpp program.cpp projection.cpp rope.cpp rope_attention.cpp stream.cpp weights.cpp)
target_link_libraries(ggml-quixi PRIVATE ggml_libraries quixicore_hosttools ${CMAKE_DL_LIBS})
# ggml closes a back end that it already knows, and does that each time that it looks for them.
target_link_options(ggml-quixi PRIVATE LINKER:-z,nodelete LINKER:--exclude-libs,ALL LINKER:--no-undefined)
file(RELATIVE_PATH to_core ${programs} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
set_target_properties(ggml-quixi PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${programs} BUILD_RPATH "$ORIGIN;$ORIGIN/${to_core}")
if(QUIXICORE_HAS_CUDA)
  target_sources(ggml-quixi PRIVATE cuda_graph.cpp stock_stream.cu)
  target_compile_definitions(ggml-quixi PRIVATE QC_WITH_CUDA)
  target_link_libraries(ggml-quixi PRIVATE CUDA::cudart)
  set_target_properties(ggml-quixi PROPERTIES CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden)
  add_dependencies(ggml-quixi qc_cuda)
endif()

add_dependencies(ggml-quixi qc_attention qc_matmul qc_moe qc_norms qc_serving)
file(GLOB manifests ${PROJECT_SOURCE_DIR}/manifests/formats/*.yaml)
foreach(manifest IN LISTS manifests)
  file(STRINGS ${manifest} is_ggmls REGEX "gguf_type:")
  get_filename_component(name ${manifest} NAME_WE)
  if(is_ggmls AND TARGET qc_${name})
    add_dependencies(ggml-quixi qc_${name})
  endif()
endforeach()
