// Usage: note_ggml_facts OUT.cpp
#include <fstream>

#include "ggml_facts.hpp"

int main(int /*count*/, char** words) {
  std::ofstream source(words[1]);
  source << "namespace qc::ggml {\nextern const char* const facts_when_built = R\"facts(";
  qc::ggml::all_facts([&](const std::string& fact) { return (source << fact << '\n').good(); });
  return (source << ")facts\";\n}" << std::endl).good() ? 0 : 1;
}
