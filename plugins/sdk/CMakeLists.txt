# The SDK ships as source. The build tree links to it, so that it works as a prefix too.
function(ship_sdk_folder folder destination)
  install(DIRECTORY ${folder}/ DESTINATION ${destination})
  get_filename_component(parent ${PROJECT_BINARY_DIR}/${destination} DIRECTORY)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/${destination} SYMBOLIC)
endfunction()

ship_sdk_folder(include/quixicore/sdk include/quixicore/sdk)
ship_sdk_folder(src share/quixicore/sdk)
foreach(file QuixiCorePlugin.cmake QuixiCoreCuda.cmake plugin_exports.map)
  configure_file(cmake/${file} ${PROJECT_BINARY_DIR}/lib/cmake/QuixiCore/${file} COPYONLY)
  install(FILES cmake/${file} DESTINATION lib/cmake/QuixiCore)
endforeach()
