// The files that --scales names: one for each plane of a format.
#pragma once

#include "cli/command.hpp"
#include "cli/json.hpp"
#include "common/weights.hpp"

namespace qc::cli {

struct PlaneFile {
  std::string plane;
  std::string path;
  std::vector<std::string> dtypes;  // What the file may hold. The first is used for writing.
};

// Takes FILE or PLANE=FILE. Refuses a file that no plane needs, and a required plane with no file.
std::vector<PlaneFile> plane_files(const Json& format, const Arguments& arguments);

// Uninitialised, on the weights' device.
std::vector<host::Plane> allocate_planes(const Registry& registry, const Weights& weights,
                                         const std::vector<PlaneFile>& files);

// A file's size tells which dtype it holds.
std::vector<host::Plane> read_planes(const Registry& registry, const Weights& weights,
                                     const std::vector<PlaneFile>& files);

}  // namespace qc::cli
