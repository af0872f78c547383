// What one manifest says. docs/manifests.md is the schema.
#pragma once

#include "registry/operation.hpp"

namespace qc::registry {

inline constexpr size_t kMaxPlanes = 4;

// The slots of a plane's shape.
inline constexpr size_t kPlaneRows = 0;
inline constexpr size_t kPlaneCols = 1;

struct Plane {
  std::string name;
  std::string description;
  std::vector<qc_dtype> dtypes;
  Shape shape;
  bool optional = false;
  std::optional<int64_t> row_axis;
  std::optional<int64_t> col_axis;
};

struct Format {
  std::string name;
  std::string description;
  std::string layout;
  std::string group;
  const char* status = nullptr;
  Place place;
  int64_t block_rows = 1;
  int64_t block_length = 0;
  int64_t block_bytes = 0;
  std::optional<int64_t> gguf_type;
  std::vector<Plane> planes;
  std::string example_block;  // in hexadecimal
  std::vector<double> example_weights;
};

// One kernel on one device, as written. The index resolves it, since its operation may be declared elsewhere.
struct KernelEntry {
  std::string operation;
  std::string name;
  std::string format{};
  std::string when{};
  std::string description{};
  const char* status = nullptr;
  Place place;
  Place when_place{};
  int32_t device_type = QC_CPU;
  bool built = true;  // false under built_without
  int64_t min_arch = 80;
  std::optional<int64_t> max_arch{};
  int64_t priority = 0;
};

struct Manifest {
  std::string path;
  std::string name;
  std::string version;
  std::string description;
  std::string family;
  std::string library;  // joined to the manifest's folder; empty when there is none
  Place library_place;
  int64_t abi = 0;
  std::vector<Format> formats;
  std::vector<KernelEntry> kernels;
  Names left_out;  // of the SDK's kernels, which the library may register all the same
  std::vector<Operation> operations;
  Names interfaces;

  // "acme.yaml:7:3"
  [[nodiscard]] std::string locate(Place place) const {
    return cat(path, ":", place.line, ":", place.column);
  }
};

// Fills in a manifest whose path is set. After a ManifestError it still has its name, if that was readable.
void parse_manifest(std::string_view source, Manifest& manifest);

}  // namespace qc::registry
