# The Python package. A wheel holds a whole install beside the module. Otherwise, for the tests, build/python/ is
# laid out as one if QUIXICORE_TORCH_PYTHON has nanobind.
if(NOT SKBUILD)
  if(NOT QUIXICORE_TESTS OR NOT QUIXICORE_TORCH_PYTHON)
    return()
  endif()
  set(Python_EXECUTABLE ${QUIXICORE_TORCH_PYTHON})
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT nanobind_ROOT)
    return()
  endif()
  # CMake does not find the headers of a Python that is newer than itself.
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sysconfig; print(sysconfig.get_path('include'))"
                  OUTPUT_VARIABLE Python_INCLUDE_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NOMINSIZE NB_SUPPRESS_WARNINGS
  native/arrays.cpp native/benchmarks.cpp native/checkpoints.cpp native/module.cpp native/operation.cpp native/workspaces.cpp)
target_link_libraries(_native PRIVATE quixicore_checkpoint quixicore_model)
set(package ${PROJECT_BINARY_DIR}/python/quixicore)
set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN/lib" LIBRARY_OUTPUT_DIRECTORY ${package})
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(_native PROPERTIES UNITY_BUILD ON)
endif()

if(SKBUILD)
  install(TARGETS _native LIBRARY DESTINATION .)
  install(SCRIPT BundleLibraries.cmake)
else()
  file(MAKE_DIRECTORY ${package})
  file(GLOB parts CONFIGURE_DEPENDS quixicore/*.py quixicore/*.pyi quixicore/torch quixicore/vllm)
  foreach(part IN LISTS parts ITEMS ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
    get_filename_component(name ${part} NAME)
    file(CREATE_LINK ${part} ${package}/${name} SYMBOLIC)
  endforeach()
endif()
