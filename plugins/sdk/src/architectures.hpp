// Which of a build's code a GPU would run.
#pragma once

#include <algorithm>
#include <sstream>
#include <string>

namespace qc::sdk::detail {

// `built` lists CMake's CUDA architectures, such as "80 90a-real". Gives 0 if none runs on the GPU.
inline int arch_that_serves(const std::string& built, int gpu) {
  int binary = 0;
  int ptx = 0;
  std::istringstream names(built);
  for (std::string name; names >> name;) {
    size_t digits = 0;
    const int arch = std::stoi(name, &digits);
    const bool is_same_family = arch / 10 == gpu / 10;
    if (arch > gpu || (name[digits] == 'a' && arch != gpu) || (name[digits] == 'f' && !is_same_family))
      continue;
    if (is_same_family && !name.ends_with("-virtual")) binary = std::max(binary, arch);
    if (!name.ends_with("-real")) ptx = std::max(ptx, arch);
  }
  return binary != 0 ? binary : ptx;
}

}  // namespace qc::sdk::detail
