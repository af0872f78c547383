find_package(Boost 1.71 REQUIRED COMPONENTS program_options)
find_package(nlohmann_json 3.9 REQUIRED)
find_package(Threads REQUIRED)
find_package(yaml-cpp REQUIRED)

set(json_sources
  backend_own.cpp catalog.cpp coverage.cpp device.cpp doctor.cpp explain.cpp info.cpp inspect.cpp json.cpp
  list.cpp matrix.cpp measure.cpp plane_files.cpp raw_files.cpp run.cpp run_report.cpp)
set(plain_sources backend_read.cpp bench.cpp child.cpp command.cpp main.cpp output_files.cpp progress.cpp text.cpp)

add_executable(quixi ${json_sources} ${plain_sources})
target_link_libraries(quixi PRIVATE
  quixicore quixicore_checkpoint quixicore_hosttools Boost::program_options nlohmann_json::nlohmann_json
  Threads::Threads $<IF:$<TARGET_EXISTS:yaml-cpp::yaml-cpp>,yaml-cpp::yaml-cpp,yaml-cpp>)
# This is glue, so compile time matters more than speed.
target_compile_options(quixi PRIVATE -O1)

# Two translation units, so that the JSON library is compiled once. -DCMAKE_UNITY_BUILD=OFF gives a
# command per file.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(quixi PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  set_source_files_properties(${json_sources} PROPERTIES UNITY_GROUP json)
  set_source_files_properties(${plain_sources} PROPERTIES UNITY_GROUP plain)
endif()

install(TARGETS quixi RUNTIME DESTINATION bin)
