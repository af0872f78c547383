add_subdirectory(products)
add_subdirectory(tuning)
