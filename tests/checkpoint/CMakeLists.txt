quixicore_add_test(checkpoint
  SOURCES bounds.cpp damage.cpp gguf.cpp outside.cpp safetensors.cpp
  LIBRARIES quixicore_containers
  SUITES bounds outside)
