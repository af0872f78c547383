find_package(Boost 1.71 REQUIRED COMPONENTS program_options)
find_package(nlohmann_json 3.9 REQUIRED)
find_package(Threads REQUIRED)
find_package(yaml-cpp REQUIRED)

set(json_sources
  backend_own.cpp calibration.cpp catalog.cpp conversion_report.cpp coverage.cpp destination.cpp device.cpp doctor.cpp
  explain.cpp generate.cpp info.cpp inspect.cpp json.cpp
  list.cpp matrix.cpp measure.cpp new_format.cpp plane_files.cpp quantize.cpp raw_files.cpp run.cpp
  run_report.cpp verify.cpp)
set(plain_sources backend_read.cpp bench.cpp child.cpp command.cpp compare.cpp main.cpp output_files.cpp progress.cpp
  python.cpp table.cpp)

add_executable(quixi ${json_sources} ${plain_sources})
target_link_libraries(quixi PRIVATE
  quixicore quixicore_generate quixicore_harness quixicore_model Boost::program_options nlohmann_json::nlohmann_json
  Threads::Threads $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
# This is glue, so compile time matters more than speed.
target_compile_options(quixi PRIVATE -O1)

# The files that new-format writes are compiled in, so that quixi needs nothing beside it.
set(template_files "")
foreach(name CMakeLists.txt NEW_FORMAT.hpp NEW_FORMAT.yaml)
  file(READ template/${name}.in text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS template/${name}.in)
  string(APPEND template_files "{\"${name}\", R\"file(${text})file\"},")
endforeach()
file(CONFIGURE OUTPUT template_files.inc CONTENT "@template_files@" @ONLY)
target_include_directories(quixi PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

# An operation counts as benchmarked when a recorded baseline has a row for it that ran.
set(benchmarked "")
file(GLOB baselines CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/bench/baselines/*/results.jsonl)
foreach(baseline IN LISTS baselines)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${baseline})
  file(STRINGS ${baseline} rows REGEX "\"status\": *\"ok\"")
  string(REGEX MATCHALL "\"kernel\": *\"[a-zA-Z0-9_]+\"" names "${rows}")
  list(APPEND benchmarked ${names})
endforeach()
list(REMOVE_DUPLICATES benchmarked)
list(TRANSFORM benchmarked REPLACE "^\"kernel\": *" "")
list(JOIN benchmarked ",\n" benchmarked)
file(CONFIGURE OUTPUT benchmarked_operations.inc CONTENT "@benchmarked@\n" @ONLY)

# Two translation units, so that the JSON library is compiled once. -DCMAKE_UNITY_BUILD=OFF gives a
# command per file.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(quixi PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  set_source_files_properties(${json_sources} PROPERTIES UNITY_GROUP json)
  set_source_files_properties(${plain_sources} PROPERTIES UNITY_GROUP plain)
endif()

install(TARGETS quixi RUNTIME DESTINATION bin)
