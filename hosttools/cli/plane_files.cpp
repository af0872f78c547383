#include "cli/plane_files.hpp"

#include "checkpoint/mapped_file.hpp"
#include "checkpoint/tensor.hpp"
#include "cli/matrix.hpp"
#include "cli/table.hpp"

namespace qc::cli {
namespace {

// The plane that a bare --scales FILE means: the only one, or the only one that is required.
const Json* unnamed_plane(const Json& planes) {
  const auto is_required = [](const Json& plane) { return member(plane, "optional") != true; };
  if (planes.size() == 1) return &planes.front();
  if (std::count_if(planes.begin(), planes.end(), is_required) != 1) return nullptr;
  return &*std::find_if(planes.begin(), planes.end(), is_required);
}

PlaneFile parse_plane_file(const Json& format, const std::string& word) {
  const Json& planes = member(format, "planes");
  if (planes.empty()) {
    throw UsageError("--scales does not go with " + field(format, "name") +
                     ", which has no planes: its blocks hold everything");
  }
  const auto named = std::find_if(planes.begin(), planes.end(), [&](const Json& plane) {
    return word.starts_with(field(plane, "name") + "=");
  });
  if (named == planes.end() && unnamed_plane(planes) == nullptr) {
    throw UsageError(field(format, "name") + " has the planes " + join(distinct(planes, "name")) +
                     ", so write --scales PLANE=FILE, not " + quote(word));
  }
  const Json& plane = named == planes.end() ? *unnamed_plane(planes) : *named;
  PlaneFile file{field(plane, "name"), named == planes.end() ? word : word.substr(word.find('=') + 1),
                 words_of(member(plane, "dtypes"))};
  // A name such as scales.f32 puts that dtype first.
  const auto extension =
      std::find(file.dtypes.begin(), file.dtypes.end(), file.path.substr(file.path.rfind('.') + 1));
  if (extension != file.dtypes.end()) std::iter_swap(file.dtypes.begin(), extension);
  return file;
}

host::Plane read_plane(const Registry& registry, const Weights& weights, const PlaneFile& file) {
  const checkpoint::MappedFile mapped(file.path);
  Tensor stored = registry.plane_shape(weights, file.plane.c_str());
  std::vector<std::string> sizes;
  for (const std::string& dtype : file.dtypes) {
    stored.dtype = qc_dtype_from_name(dtype.c_str());
    const uint64_t bytes = static_cast<uint64_t>(stored.elements()) * qc_dtype_bytes(stored.dtype);
    if (bytes == mapped.bytes().size()) {
      stored.data = const_cast<std::byte*>(mapped.bytes().data());
      return {file.plane, host::upload(registry, stored, weights.device)};
    }
    sizes.push_back(std::to_string(bytes) + " bytes as " + dtype);
  }
  throw Failure(file.path + " has " + counted(mapped.bytes().size(), "byte") + ", but for " +
                std::to_string(weights.rows) + " x " + std::to_string(weights.cols) + " weights the plane " +
                file.plane + " is " + shape_text({stored.shape, static_cast<size_t>(stored.rank)}) + ": " +
                join(sizes, " or "));
}

}  // namespace

std::vector<PlaneFile> plane_files(const Json& format, const Arguments& arguments) {
  std::vector<PlaneFile> files;
  std::vector<std::string> given;
  for (const std::string& word : arguments.all("scales")) {
    files.push_back(parse_plane_file(format, word));
    if (contains(given, files.back().plane))
      throw UsageError("--scales is given twice for " + files.back().plane);
    given.push_back(files.back().plane);
  }
  const Json& planes = member(format, "planes");
  for (const Json& plane : planes) {
    const std::string name = field(plane, "name");
    if (member(plane, "optional") == true || contains(given, name)) continue;
    throw UsageError(field(format, "name") + " keeps its plane " + name +
                     " in a file of its own; name that with --scales " +
                     (unnamed_plane(planes) == nullptr ? name + "=FILE" : "FILE"));
  }
  return files;
}

std::vector<host::Plane> allocate_planes(const Registry& registry, const Weights& weights,
                                         const std::vector<PlaneFile>& files) {
  std::vector<host::Plane> planes;
  for (const PlaneFile& file : files) {
    Tensor like = registry.plane_shape(weights, file.plane.c_str());
    like.dtype = qc_dtype_from_name(file.dtypes.front().c_str());
    planes.push_back({file.plane, host::OwnedTensor(registry, like)});
  }
  return planes;
}

std::vector<host::Plane> read_planes(const Registry& registry, const Weights& weights,
                                     const std::vector<PlaneFile>& files) {
  std::vector<host::Plane> planes;
  planes.reserve(files.size());
  for (const PlaneFile& file : files) planes.push_back(read_plane(registry, weights, file));
  return planes;
}

}  // namespace qc::cli
