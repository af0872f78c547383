# Run at every build with -DSOURCE_DIR and -DOUTPUT. It rewrites the file only when the revision has changed.
execute_process(COMMAND git rev-parse --short HEAD WORKING_DIRECTORY ${SOURCE_DIR}
  OUTPUT_VARIABLE revision OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
execute_process(COMMAND git --no-optional-locks status --porcelain --untracked-files=no
  WORKING_DIRECTORY ${SOURCE_DIR} OUTPUT_VARIABLE changes ERROR_QUIET)
if(revision STREQUAL "")
  set(revision unknown)
elseif(NOT changes STREQUAL "")
  string(APPEND revision -dirty)
endif()
file(CONFIGURE OUTPUT ${OUTPUT}
  CONTENT "namespace qc::bench {\nconst char* git_revision() { return \"${revision}\"; }\n}\n")
