# Installs the core. The same files are written into the build tree, which is a prefix too.
# The folder is always lib: the package files and the plugins' run paths are relative to it.
include(CMakePackageConfigHelpers)

set(package_folder ${PROJECT_BINARY_DIR}/lib/cmake/QuixiCore)
configure_file(${CMAKE_CURRENT_LIST_DIR}/QuixiCoreConfig.cmake.in ${package_folder}/QuixiCoreConfig.cmake @ONLY)
write_basic_package_version_file(${package_folder}/QuixiCoreConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${package_folder}/QuixiCoreConfig.cmake ${package_folder}/QuixiCoreConfigVersion.cmake
        DESTINATION lib/cmake/QuixiCore)

configure_file(${CMAKE_CURRENT_LIST_DIR}/quixicore.pc.in ${PROJECT_BINARY_DIR}/lib/pkgconfig/quixicore.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/lib/pkgconfig/quixicore.pc DESTINATION lib/pkgconfig)

file(GLOB public_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/core/include/quixicore/*.h*)
foreach(header IN LISTS public_headers)
  get_filename_component(name ${header} NAME)
  configure_file(${header} ${PROJECT_BINARY_DIR}/include/quixicore/${name} COPYONLY)
endforeach()
install(FILES ${public_headers} DESTINATION include/quixicore)

install(TARGETS quixicore LIBRARY DESTINATION lib)
