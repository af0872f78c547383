foreach(part common checkpoint model harness generate cli python ggml)
  add_subdirectory(${part})
endforeach()
