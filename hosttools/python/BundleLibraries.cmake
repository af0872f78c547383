# Runs at the end of a wheel's install. Copies in the libraries that another machine may lack, and any
# licence that is installed with them.
set(folder $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX})
file(GLOB plugins ${folder}/lib/quixicore/*.so)
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${folder}/bin/quixi MODULES ${plugins}
  PRE_INCLUDE_REGEXES "^lib(tbb|yaml-cpp|boost_|cudart)" PRE_EXCLUDE_REGEXES "."
  RESOLVED_DEPENDENCIES_VAR libraries CONFLICTING_DEPENDENCIES_PREFIX ignored)
foreach(library IN LISTS libraries)
  get_filename_component(name ${library} NAME)
  file(REAL_PATH ${library} real)
  file(COPY_FILE ${real} ${folder}/lib/${name})

  execute_process(COMMAND dpkg-query --search ${real} OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX REPLACE ":.*" "" owner "${owner}")
  get_filename_component(place ${real} DIRECTORY)
  foreach(licence /usr/share/doc/${owner}/copyright ${place}/../../../EULA.txt)
    if(EXISTS ${licence})
      file(MAKE_DIRECTORY ${folder}/share/licences)
      file(COPY_FILE ${licence} ${folder}/share/licences/${name}.txt)
    endif()
  endforeach()
endforeach()
