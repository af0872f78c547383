foreach(part common checkpoint model harness generate cli python)
  add_subdirectory(${part})
endforeach()
