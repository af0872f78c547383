// Where a command computes.
#pragma once

#include "cli/catalog.hpp"
#include "cli/command.hpp"

namespace qc::cli {

struct Gpus {
  std::vector<qc_gpu_info> devices;
  std::string why_none;
};

Gpus find_gpus(const Catalog& catalog);

struct Placement {
  Device device = cpu;
  std::string gpu_name;
  int32_t arch = 0;
  std::string why_cpu;  // Set when the user did not ask for the CPU.

  [[nodiscard]] std::string text() const;
  // Sets "device", and "gpu" or "why_cpu" where they apply.
  void describe(Json& result) const;
};

// What --device asks for, else the first GPU, else the CPU.
Placement choose_device(const Catalog& catalog, const Arguments& arguments);

// The same, but unless a GPU was asked for, one that has no kernel for this work is passed over.
Placement choose_device(const Catalog& catalog, const Arguments& arguments, const Json& format,
                        const std::string& operation);

bool has_gpu_kernel(const Json& format, const std::string& operation, int32_t arch);

}  // namespace qc::cli
