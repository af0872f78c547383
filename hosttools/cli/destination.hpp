// Where a converted model goes: one file, or a folder with its shards and whatever else its source's folder
// has.
#pragma once

#include <optional>

#include "cli/output_files.hpp"
#include "model/conversion.hpp"

namespace qc::cli {

// One shard would silently stand for the whole model.
void refuse_lone_shard(const model::Model& source);

// It is a folder or ends in a slash; or it is new, has no checkpoint's extension, and the source is a folder.
bool names_a_folder(const model::Model& source, const std::string& output);

class Destination {
 public:
  // With no shards, `output` is one file. Refuses one that would replace or hide anything of another model.
  Destination(const model::Model& source, std::vector<std::string> inputs, const std::string& output,
              size_t shards);

  // The first ones take the tensors.
  OutputFiles& files() { return *files_; }
  // The source folder's other checkpoints.
  [[nodiscard]] const std::vector<std::string>& left_out() const { return left_out_; }

  // Writes the rest, and puts everything in its place.
  void finish(const model::Conversion& conversion);

 private:
  void find_companions(const model::Model& source);
  void check_folder();

  std::string folder_;
  std::vector<std::string>
      names_;  // within the folder: the shards, any index, any config, and then the companions
  std::vector<std::string> companions_;
  std::vector<std::string> left_out_;
  std::vector<std::string> stale_;  // An earlier output's shards.
  std::optional<OutputFiles> files_;
};

}  // namespace qc::cli
