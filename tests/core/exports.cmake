# The library exports exactly the functions of its header, beside the private ones, and links no CUDA.
file(READ ${HEADER} header)
string(REGEX MATCHALL "\nQC_API [^(]*\\(" declared "${header}")
list(TRANSFORM declared REPLACE "^.*[ *](qc_[a-z_]+)\\($" "\\1")

execute_process(COMMAND ${NM} --dynamic --defined-only ${LIBRARY} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^\n]+" exported "${symbols}")
list(FILTER exported EXCLUDE REGEX "QUIXICORE_PRIVATE$")
list(TRANSFORM exported REPLACE "^.* ([^ @]+)(@.*)?$" "\\1")
list(REMOVE_ITEM exported QUIXICORE_1)

list(SORT declared)
list(SORT exported)
if(NOT declared OR NOT declared STREQUAL exported)
  message(FATAL_ERROR "declared: ${declared}\nexported: ${exported}")
endif()

execute_process(COMMAND ${READELF} --dynamic ${LIBRARY} OUTPUT_VARIABLE dynamic COMMAND_ERROR_IS_FATAL ANY)
get_filename_component(name ${LIBRARY} NAME_WE)
if(NOT dynamic MATCHES "soname: \\[${name}\\.so\\.1\\]" OR dynamic MATCHES "\\[lib(cuda|tbb|boost)")
  message(FATAL_ERROR "the SONAME or the dependencies are wrong:\n${dynamic}")
endif()
