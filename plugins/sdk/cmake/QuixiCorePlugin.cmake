# quixicore_add_plugin(NAME MANIFEST FILE [FORMAT HEADER] [SOURCES FILE...] [CUDA_SOURCES FILE...])
#
# Builds libqc_NAME.so and puts it, with NAME.yaml, in QUIXICORE_PLUGIN_OUTPUT_DIRECTORY (by default the
# top of the build tree). FORMAT names a header that ends in QC_FORMAT(...); the SDK then supplies every
# kernel, and the entry point unless there are SOURCES too. CUDA_SOURCES are left out unless quixicore_enable_cuda() found a toolkit.
include_guard(GLOBAL)
include(${CMAKE_CURRENT_LIST_DIR}/QuixiCoreCuda.cmake)

# The SDK is compiled into each plugin from source, so it has no binary interface to keep.
function(_quixicore_sdk_folders sources headers)
  get_filename_component(sdk ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/.. ABSOLUTE)
  if(EXISTS ${sdk}/src/shared)
    set(${sources} ${sdk}/src PARENT_SCOPE)
    set(${headers} ${sdk}/include PARENT_SCOPE)
  else()
    set(${sources} ${QuixiCore_PREFIX}/share/quixicore/sdk PARENT_SCOPE)
    set(${headers} ${QuixiCore_PREFIX}/include PARENT_SCOPE)
  endif()
endfunction()

# Hopper's wgmma exists only in sm_90a, which cannot be kept as PTX.
function(_quixicore_architectures result)
  list(TRANSFORM QUIXICORE_CUDA_ARCHITECTURES REPLACE "^90.*" "90a-real" OUTPUT_VARIABLE architectures)
  set(${result} ${architectures} PARENT_SCOPE)
endfunction()

function(_quixicore_compile_like_sdk target)
  _quixicore_architectures(architectures)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_STANDARD 20 CUDA_STANDARD 20
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden
    CUDA_ARCHITECTURES "${architectures}" CUDA_RUNTIME_LIBRARY Shared)
  # No fused multiply-add unless the code asks for it: decoding and encoding must give the same bits on
  # both devices.
  # Optimised even when the project names no build type.
  target_compile_options(${target} PRIVATE $<$<CONFIG:>:-O3>
    "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-fno-trapping-math;-fno-math-errno;-ffunction-sections>"
    "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;-Xfatbin=-compress-all>")
endfunction()

function(_quixicore_add_sdk)
  _quixicore_sdk_folders(sources headers)
  find_package(TBB REQUIRED)
  set(files plugin.cpp cpu.cpp format_plugin.cpp codec_cpu.cpp gemm_arguments.cpp gemm_cpu.cpp gemm_choice.cpp
    stream_costs.cpp tile_costs.cpp)
  if(QUIXICORE_HAS_CUDA)
    list(APPEND files launch.cpp gpu_scope.cpp tensor_map.cpp codec_cuda.cpp gemm_cuda.cpp gemm_helpers.cu)
  endif()
  list(TRANSFORM files PREPEND ${sources}/shared/)
  add_library(quixicore_sdk STATIC ${files})
  _quixicore_compile_like_sdk(quixicore_sdk)
  target_include_directories(quixicore_sdk PUBLIC ${headers})
  target_link_libraries(quixicore_sdk PUBLIC QuixiCore::headers PRIVATE TBB::tbb)
  if(QUIXICORE_HAS_CUDA)
    _quixicore_architectures(architectures)
    list(JOIN architectures " " names)
    set_property(SOURCE ${sources}/shared/launch.cpp APPEND PROPERTY COMPILE_DEFINITIONS "QC_ARCHITECTURES=\"${names}\"")
    target_compile_definitions(quixicore_sdk PUBLIC QC_WITH_CUDA $<$<IN_LIST:90a-real,${architectures}>:QC_WITH_SM90A>)
    target_link_libraries(quixicore_sdk PUBLIC CUDA::cudart PRIVATE ${CMAKE_DL_LIBS})
  endif()
endfunction()

function(_quixicore_add_format_part target part source)
  add_library(${target}_${part} OBJECT ${source})
  _quixicore_compile_like_sdk(${target}_${part})
  target_compile_definitions(${target}_${part} PRIVATE $<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>)
  target_link_libraries(${target}_${part} PRIVATE quixicore_sdk)
  target_sources(${target} PRIVATE $<TARGET_OBJECTS:${target}_${part}>)
endfunction()

function(_quixicore_add_format_sources target header)
  _quixicore_sdk_folders(sources headers)
  _quixicore_architectures(architectures)
  get_filename_component(header ${header} ABSOLUTE)
  target_compile_definitions(${target} PRIVATE "QC_FORMAT_HEADER=\"${header}\"")
  # The host's part comes first and stops at its first error, so a mistake in the description is said once.
  _quixicore_add_format_part(${target} host ${sources}/format/plugin.cpp)
  target_compile_options(${target}_host PRIVATE -Wfatal-errors)
  if(NOT QUIXICORE_HAS_CUDA)
    return()
  endif()
  add_custom_target(${target}_checked)
  add_dependencies(${target}_checked ${target}_host)
  add_dependencies(${target} ${target}_checked)
  set(kernels ${sources}/format/codec.cu ${sources}/format/stream.cu ${sources}/format/tile_sm80.cu)
  target_sources(${target} PRIVATE ${kernels})
  if(90a-real IN_LIST architectures)
    _quixicore_add_format_part(${target} sm90 ${sources}/format/tile_sm90.cu)
    set_target_properties(${target}_sm90 PROPERTIES CUDA_ARCHITECTURES 90a-real)
    add_dependencies(${target}_sm90 ${target}_checked)
  endif()
endfunction()

# Copies a manifest to the plugin folder. A build without CUDA must not claim CUDA kernels.
function(_quixicore_add_manifest manifest name)
  get_filename_component(manifest ${manifest} ABSOLUTE)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manifest})
  file(READ ${manifest} text)
  if(NOT QUIXICORE_HAS_CUDA AND text MATCHES "library:")
    string(REGEX REPLACE "(^|\n)( *)(schema_version:)" "\\1\\2built_without: [cuda]\n\\2\\3" text "${text}")
  endif()
  file(WRITE ${QUIXICORE_PLUGIN_OUTPUT_DIRECTORY}/${name}.yaml "${text}")
  install(FILES ${QUIXICORE_PLUGIN_OUTPUT_DIRECTORY}/${name}.yaml DESTINATION lib/quixicore)
endfunction()

function(quixicore_add_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "MANIFEST;FORMAT" "SOURCES;CUDA_SOURCES")
  if(arg_UNPARSED_ARGUMENTS OR NOT arg_MANIFEST OR NOT (arg_FORMAT OR arg_SOURCES))
    message(FATAL_ERROR "quixicore_add_plugin(${name}) takes MANIFEST, and FORMAT or SOURCES")
  endif()
  if(NOT QUIXICORE_PLUGIN_OUTPUT_DIRECTORY)
    set(QUIXICORE_PLUGIN_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
  endif()
  if(NOT TARGET quixicore_sdk)
    _quixicore_add_sdk()
  endif()

  set(target qc_${name})
  add_library(${target} MODULE ${arg_SOURCES})
  _quixicore_compile_like_sdk(${target})
  if(QUIXICORE_HAS_CUDA)
    target_sources(${target} PRIVATE ${arg_CUDA_SOURCES})
    # So that libcudart is found where the toolkit is, unless a copy lies beside the core library.
    set(toolkit_libraries ${CUDAToolkit_LIBRARY_DIR})
  endif()
  if(arg_FORMAT)
    _quixicore_add_format_sources(${target} ${arg_FORMAT})
    if(arg_SOURCES)
      target_compile_definitions(${target} PRIVATE QC_FORMAT_HAS_SOURCES)
    endif()
  endif()
  target_compile_definitions(${target} PRIVATE "QC_PLUGIN_NAME=\"${name}\"")
  target_link_libraries(${target} PRIVATE quixicore_sdk)
  # Hidden visibility alone would still export the standard library's template instances.
  target_link_options(${target} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/plugin_exports.map
    LINKER:--gc-sections LINKER:--as-needed)
  # Clang leaves a sanitizer's symbols for the program to define.
  if(NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
    target_link_options(${target} PRIVATE LINKER:--no-undefined)
  endif()
  set_target_properties(${target} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY ${QUIXICORE_PLUGIN_OUTPUT_DIRECTORY}
    BUILD_RPATH "$ORIGIN/.." INSTALL_RPATH "$ORIGIN/..;${toolkit_libraries}")
  install(TARGETS ${target} LIBRARY DESTINATION lib/quixicore)
  _quixicore_add_manifest(${arg_MANIFEST} ${name})
endfunction()
