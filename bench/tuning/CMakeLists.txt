# It holds its own copy of the cost model, from the SDK's library, to try other constants in.
add_library(quixicore_tuning STATIC fit.cpp)
target_link_libraries(quixicore_tuning PUBLIC quixicore_sdk quixicore_support)
target_compile_options(quixicore_tuning PUBLIC -O1)

add_executable(quixi-tune main.cpp)
target_link_libraries(quixi-tune PRIVATE quixicore_hosttools quixicore_tuning)
