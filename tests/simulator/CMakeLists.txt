# Copies of plugins whose CUDA kernels run on the CPU. CONTRIBUTING.md says what that shows.
if(NOT QUIXICORE_HAS_CUDA)
  return()
endif()
find_package(Boost REQUIRED COMPONENTS context)
find_package(TBB REQUIRED)

set(QUIXICORE_SIMULATED_ARCH 90 CACHE STRING "The simulated GPU: 80 or 90")
# Each kind of decoder, and planes. The last two are examples.
set(QUIXICORE_SIMULATED_FORMATS "q4_K;fp8_raw;bitnet;q8_0;nvfp4;iq2_s;iq2_xxs;iq3_s;row_codebook;sparse24" CACHE STRING
    "The formats to simulate")
add_subdirectory(examples EXCLUDE_FROM_ALL)
get_directory_property(quixicore_families DIRECTORY ${PROJECT_SOURCE_DIR}/plugins DEFINITION families)
set(folder ${PROJECT_BINARY_DIR}/simulated)
set(sdk ${PROJECT_SOURCE_DIR}/plugins/sdk)
set(kernels ${PROJECT_SOURCE_DIR}/plugins/kernels)

add_library(simulator SHARED arithmetic.cpp copies.cpp cudart.cpp instructions.cpp machine.cpp matrices.cpp)
target_compile_definitions(simulator PRIVATE QC_SIM_ARCH=${QUIXICORE_SIMULATED_ARCH})
target_include_directories(simulator PUBLIC ${sdk}/include ${PROJECT_SOURCE_DIR}/plugins)
target_include_directories(simulator SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(simulator PUBLIC QuixiCore::headers PRIVATE Boost::context ${CMAKE_DL_LIBS})
# Its own symbol versions keep it apart from a real runtime in the same process.
target_link_options(simulator PRIVATE LINKER:--default-symver)
set_target_properties(simulator PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})

# Preprocesses a CUDA file as `like` does, translates it and compiles it. Gives the object file.
function(simulate_source like source result)
  get_filename_component(name ${source} NAME_WE)
  set(base ${CMAKE_CURRENT_BINARY_DIR}/${like}_${name})
  add_custom_command(OUTPUT ${base}.o DEPENDS ${source} translate.py DEPFILE ${base}.d COMMAND_EXPAND_LISTS VERBATIM
    COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -x c++ -E -MD -MF ${base}.d -MT ${base}.o -o ${base}.ii ${source}
            -include ${CMAKE_CURRENT_SOURCE_DIR}/device.hpp -DQC_SIM_ARCH=${QUIXICORE_SIMULATED_ARCH}
            "-D$<JOIN:$<TARGET_PROPERTY:${like},COMPILE_DEFINITIONS>,;-D>"
            "-I$<JOIN:$<TARGET_PROPERTY:${like},INCLUDE_DIRECTORIES>,;-I>"
    COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/translate.py ${base}.ii ${base}.ii
    # A GPU faults on a misaligned access, so the copy must too.
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${CMAKE_CXX_COMPILER} -std=c++20 -O1 -w -fPIC -fvisibility=hidden
            -fno-strict-aliasing -ffp-contract=off -fsanitize=alignment -fsanitize-undefined-trap-on-error
            -c ${base}.ii -o ${base}.o)
  set(${result} ${base}.o PARENT_SCOPE)
endfunction()

# Gives `copy` the sources of `original`, with the CUDA ones translated.
function(simulate_sources original copy)
  get_target_property(sources ${original} SOURCES)
  get_target_property(base ${original} SOURCE_DIR)
  list(TRANSFORM sources REPLACE ".*_portable>" ${kernels}/format/portable.cu)
  list(TRANSFORM sources REPLACE ".*_sm90>" ${kernels}/format/tile_sm90.cu)
  foreach(source IN LISTS sources)
    if(NOT source MATCHES "TARGET_OBJECTS")
      get_filename_component(source ${source} ABSOLUTE BASE_DIR ${base})
    endif()
    if(source MATCHES "\\.cu$")
      simulate_source(${original} ${source} source)
    endif()
    target_sources(${copy} PRIVATE ${source})
  endforeach()
  target_compile_definitions(${copy} PRIVATE $<TARGET_PROPERTY:${original},COMPILE_DEFINITIONS>)
  target_compile_options(${copy} PRIVATE -O1 -ffp-contract=off)
endfunction()

# The SDK's host code serves as it is. Its CUDA files come first, so the real ones are not linked.
simulate_source(quixicore_sdk ${kernels}/qgemm/helper_kernels.cu helpers)
simulate_source(quixicore_sdk ${kernels}/format/expanded.cu expanded)
add_library(simulated_sdk STATIC ${helpers} ${expanded})
set_target_properties(simulated_sdk PROPERTIES LINKER_LANGUAGE CXX)

# A copy that is no longer built must not shadow its plugin.
file(GLOB earlier ${folder}/*.yaml)
if(earlier)
  file(REMOVE ${earlier})
endif()

add_custom_target(simulated_plugins ALL)
foreach(name cuda ${quixicore_families} ${QUIXICORE_SIMULATED_FORMATS})
  if(NOT TARGET qc_${name})
    continue()
  endif()
  add_library(simulated_${name} MODULE)
  simulate_sources(qc_${name} simulated_${name})
  target_link_libraries(simulated_${name} PRIVATE
    -Wl,--whole-archive simulated_sdk -Wl,--no-whole-archive $<TARGET_FILE:quixicore_sdk> simulator TBB::tbb
    ${CMAKE_DL_LIBS})
  target_link_options(simulated_${name} PRIVATE LINKER:--version-script=${sdk}/cmake/plugin_exports.map)
  set_target_properties(simulated_${name} PROPERTIES
    OUTPUT_NAME qc_${name} LIBRARY_OUTPUT_DIRECTORY ${folder} LINKER_LANGUAGE CXX)
  add_dependencies(simulated_${name} quixicore_sdk)
  add_dependencies(simulated_plugins simulated_${name})
  get_target_property(beside qc_${name} LIBRARY_OUTPUT_DIRECTORY)
  configure_file(${beside}/${name}.yaml ${folder}/${name}.yaml COPYONLY)
endforeach()

simulate_source(quixicore_sdk ${CMAKE_CURRENT_SOURCE_DIR}/mistakes.cu mistakes)
add_executable(simulated_mistakes ${mistakes})
set_target_properties(simulated_mistakes PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(simulated_mistakes PRIVATE simulator)

function(expect_of_mistake name output)
  add_test(NAME simulator.${name} COMMAND sh -c "ulimit -c 0; \"$0\" ${name} || echo stopped" $<TARGET_FILE:simulated_mistakes>)
  set_tests_properties(simulator.${name} PROPERTIES PASS_REGULAR_EXPRESSION ${output})
endfunction()

expect_of_mistake(none "^right")
expect_of_mistake(no_wait "^wrong")
expect_of_mistake(no_barrier "^wrong")
expect_of_mistake(misaligned "stopped")
expect_of_mistake(overrun "wrote past its shared memory")
expect_of_mistake(deadlock "every thread waits")

function(add_simulated_test name case formats)
  list(JOIN formats " " formats)
  add_test(NAME simulator.${name} COMMAND test_operations --test-suite=gpu* "--test-case=${case}" ${ARGN})
  set(environment QUIXICORE_PLUGIN_PATH=${folder} "QUIXICORE_TEST_FORMATS=${formats}"
    QUIXICORE_TEST_SKIPPED_VARIANTS=cublaslt QUIXICORE_SIMULATED_LAUNCHES=${folder}/${name}.launches)
  set_tests_properties(simulator.${name} PROPERTIES ENVIRONMENT "${environment}" FIXTURES_SETUP launches COST 200)
endfunction()

# The harness, on its smallest cases: every operation and variant against the CPU kernels.
# The other products are the same kernels as qgemm, and the formats share the code that meets bad data.
list(SUBLIST QUIXICORE_SIMULATED_FORMATS 0 3 first_formats)
list(GET QUIXICORE_SIMULATED_FORMATS 0 first_format)
add_simulated_test(kernels "every kernel runs*" "${first_formats}")
add_simulated_test(decoders "every kernel runs*" "${QUIXICORE_SIMULATED_FORMATS}"
  --subcase=qgemm,*quantize,*prepare,quantized_embedding,sparse_gemv)
add_simulated_test(int8 "in int8*" ${first_format})
add_simulated_test(decoding "when decoding*" "${first_formats}")
add_simulated_test(bad_data "bad data leads*" ${first_format})
# Short contexts have a kernel of their own, which needs a cluster of multiprocessors for each head.
add_simulated_test(large_gpu "every kernel runs*" ${first_format} --subcase=paged_attention_advanced,decode_attention,rope_paged_attention)
set_property(TEST simulator.large_gpu APPEND PROPERTY ENVIRONMENT QUIXICORE_SIMULATED_MULTIPROCESSORS=132)
if(nvfp4 IN_LIST QUIXICORE_SIMULATED_FORMATS)
  add_simulated_test(tensor_scale "with a tensor scale*" nvfp4 --subcase=nvfp4)
endif()

if(QUIXICORE_SIMULATED_ARCH EQUAL 90)
  add_test(NAME simulator.every_kernel_ran
           COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/unlaunched.py ${PROJECT_SOURCE_DIR}/plugins ${folder})
  set_tests_properties(simulator.every_kernel_ran PROPERTIES FIXTURES_REQUIRED launches)
endif()
