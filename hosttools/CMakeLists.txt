foreach(part common checkpoint model checkpoint_api harness generate cli python ggml)
  add_subdirectory(${part})
endforeach()
