// Finds and reads the manifests in a list of folders.
#pragma once

#include "registry/manifest.hpp"

namespace qc::registry {

struct Folder {
  std::string path;
  const char* source = "host";  // or "environment" or "library"
  bool exists = false;
};

struct Problem {
  const char* kind = "rejected";  // or "shadowed"
  std::string file;
  std::string plugin;  // empty when the name could not be read
  std::string message;
  std::string remedy;
};

struct Discovery {
  std::vector<Folder> folders;      // absolute, each once
  std::vector<Manifest> manifests;  // in the order found, one for each name
  std::vector<Problem> problems;
};

Discovery discover(const std::vector<Folder>& folders);

}  // namespace qc::registry
