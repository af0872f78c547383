include(sdk/cmake/QuixiCorePlugin.cmake)
add_subdirectory(sdk)

set(manifests ${PROJECT_SOURCE_DIR}/manifests)
add_custom_target(quixicore_plugins)

function(add_bundled_plugin name)
  quixicore_add_plugin(${name} ${ARGN})
  add_dependencies(quixicore_plugins qc_${name})
endfunction()

_quixicore_add_manifest(${manifests}/weights.yaml weights ON)

# A format is a manifest and a folder of the same name; nothing else lists it.
file(GLOB format_manifests CONFIGURE_DEPENDS ${manifests}/formats/*.yaml)
foreach(name IN LISTS QUIXICORE_FORMATS QUIXICORE_CUDA_FORMATS)
  if(NOT EXISTS ${manifests}/formats/${name}.yaml)
    message(FATAL_ERROR "The format ${name} was asked for, but is not in ${manifests}/formats")
  endif()
endforeach()
foreach(manifest IN LISTS format_manifests)
  get_filename_component(name ${manifest} NAME_WE)
  if(QUIXICORE_FORMATS AND NOT name IN_LIST QUIXICORE_FORMATS)
    continue()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS formats/${name}/*.cpp)
  file(GLOB cuda_sources CONFIGURE_DEPENDS formats/${name}/*.cu)
  set(devices "")
  if(QUIXICORE_CUDA_FORMATS AND NOT name IN_LIST QUIXICORE_CUDA_FORMATS AND NOT sources)
    set(devices CPU_ONLY)
  endif()
  add_bundled_plugin(${name} MANIFEST ${manifest} FORMAT formats/${name}/${name}.hpp ${devices}
    SOURCES ${sources} CUDA_SOURCES ${cuda_sources})
endforeach()

set(families activations attention linear_attention matmul moe norms optimizers quantization sampling serving ssm utils)
foreach(family IN LISTS families)
  add_subdirectory(${family})
endforeach()

if(QUIXICORE_HAS_CUDA)
  add_bundled_plugin(cuda MANIFEST ${manifests}/cuda.yaml SOURCES cuda/runtime.cpp)
endif()
