# Installs the public libraries. The same files are written into the build tree, which is a prefix too.
# The folder is always lib: the package files and the plugins' run paths are relative to it.
include(CMakePackageConfigHelpers)

# Changes only if the C ABI ever breaks.
set(QUIXICORE_SOVERSION 1)

set(package_folder ${PROJECT_BINARY_DIR}/lib/cmake/QuixiCore)
configure_file(${CMAKE_CURRENT_LIST_DIR}/QuixiCoreConfig.cmake.in ${package_folder}/QuixiCoreConfig.cmake @ONLY)
write_basic_package_version_file(${package_folder}/QuixiCoreConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${package_folder}/QuixiCoreConfig.cmake ${package_folder}/QuixiCoreConfigVersion.cmake
        DESTINATION lib/cmake/QuixiCore)

# Limits a shared library's exports to the C ABI, and installs it with its pkg-config file and the headers in the
# caller's include/quixicore.
function(quixicore_publish library)
  set(exports ${PROJECT_SOURCE_DIR}/core/exports.map)
  target_link_options(${library} PRIVATE LINKER:--version-script=${exports} LINKER:-Bsymbolic-functions)
  set_target_properties(${library} PROPERTIES
    SOVERSION ${QUIXICORE_SOVERSION} LINK_DEPENDS ${exports} BUILD_RPATH "$ORIGIN" INSTALL_RPATH "$ORIGIN")
  install(TARGETS ${library} LIBRARY DESTINATION lib)

  string(REPLACE "_" "-" pc ${library}.pc)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${pc}.in ${PROJECT_BINARY_DIR}/lib/pkgconfig/${pc} @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/lib/pkgconfig/${pc} DESTINATION lib/pkgconfig)

  file(GLOB headers CONFIGURE_DEPENDS include/quixicore/*.h*)
  foreach(header IN LISTS headers)
    get_filename_component(name ${header} NAME)
    configure_file(${header} ${PROJECT_BINARY_DIR}/include/quixicore/${name} COPYONLY)
  endforeach()
  install(FILES ${headers} DESTINATION include/quixicore)
endfunction()
