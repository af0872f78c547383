// What a backend claims, in the terms of the contract's .quixicore folders.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace qc::cli {

class Catalog;

inline constexpr const char* kContractFamilies[] = {
    "norms", "activations", "attention", "linear_attention", "ssm",         "matmul", "quantization",
    "moe",   "sampling",    "serving",   "optimizers",       "collectives", "utils"};

struct Claim {
  std::string status;
  std::string family;  // Of an operation.
};
using Claims = std::map<std::string, Claim>;

struct Backend {
  std::string backend;
  std::string name;
  std::string repo;
  std::string source;
  Claims families;
  Claims operations;
  Claims formats;
};

// The folder may hold backend.yaml itself, or a .quixicore folder, or folders of either kind.
std::vector<Backend> read_backends(const std::string& folder);

// Our own claims, from the manifests.
Backend own_backend(const Catalog& catalog);

// The same as the contract's files: name to content.
std::map<std::string, std::string> own_backend_files(const Catalog& catalog);

// False for a build without CUDA, whose claims would all be "planned".
bool has_cuda_kernels(const Catalog& catalog);

}  // namespace qc::cli
