// Rewriting a model in other formats. Planning reads every tensor once, to refuse what can be refused early
// and to lay out the new files. Only one tensor is ever in memory.
#pragma once

#include "model/importance.hpp"
#include "model/matrices.hpp"
#include "model/model.hpp"
#include "model/recipe.hpp"
#include "model/writers.hpp"

namespace qc::model {

struct ConversionSettings {
  checkpoint::Container container;
  const Importance* importance = nullptr;
  bool guesses_importance = false;  // Only when there is no importance matrix.
  bool search = false;
  std::function<Device(const std::string& format)> encoding_device;
  bool sharded =
      false;  // For a folder: a file for each of the source's, with the settings left to files of their own.
  std::optional<uint64_t> gguf_file_type{};
};

struct OutputFile {
  std::vector<checkpoint::Tensor> tensors;
  FileLayout layout;
};

// What becomes of one entry.
struct Step {
  const Entry* source = nullptr;
  Choice choice;           // Its target is "keep" when the entry is copied.
  std::string type{};      // in the output: a format, or a container's type
  bool important = false;  // An importance matrix guides its encoder.
  std::string rounded{};   // A file with its new bytes: those of each expert, with its planes.
  size_t file = 0;
  size_t first_tensor = 0;  // of that file's
  uint64_t bytes = 0;

  [[nodiscard]] bool copied() const { return choice.target == kKeep; }
  [[nodiscard]] bool encoded() const { return !copied() && dense_target(choice.target) == 0; }
};

class Conversion {
 public:
  using Sink = std::function<void(size_t file, uint64_t offset, std::string_view bytes)>;

  Conversion(const Registry& registry, const Model& model, const Recipe& recipe, ConversionSettings settings);

  // Until this, only the steps' sources and the number of files are known. It calls `begin` before each step,
  // and may be called again once the recipe has changed.
  void plan(const std::function<void(const Step&)>& begin);

  [[nodiscard]] const std::vector<OutputFile>& files() const { return files_; }
  [[nodiscard]] const Roles& roles() const { return roles_; }
  // The output's.
  [[nodiscard]] Config config() const;
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }

  [[nodiscard]] bool to_gguf() const { return settings_.container == checkpoint::Container::gguf; }

  // Each format that the output could hold the step's source in, with its bytes. None unless the recipe
  // leaves it open.
  [[nodiscard]] std::map<std::string, uint64_t> alternatives(const Step& step) const;
  // These entries' steps take their bytes from those files.
  void take_rounded(const std::map<const Entry*, std::string>& files);

  // Gives the sink the step's data.
  [[nodiscard]] SquaredError run(const Step& step, const Sink& sink) const;

 private:
  class Output;

  [[nodiscard]] const host::FormatInfo& format(const std::string& name) const;
  [[nodiscard]] Candidate candidate_of(const Entry& source) const;
  [[nodiscard]] Entry packed_as(const Entry& source, const std::string& name) const;
  [[nodiscard]] Choice choose(const Entry& source) const;
  Entry plan_step(Step& step);
  [[nodiscard]] std::vector<checkpoint::Tensor> tensors_for(const Entry& result, const Step& step) const;

  void copy(const Entry& source, Output& output) const;
  SquaredError round(const Step& step, Output& output) const;
  SquaredError encode(const Step& step, Output& output) const;

  const Registry& registry_;
  const Model& model_;
  const Recipe& recipe_;
  Roles roles_;
  ConversionSettings settings_;
  std::vector<Step> steps_;
  std::vector<OutputFile> files_;
  mutable std::map<std::string, host::FormatInfo> formats_;
};

}  // namespace qc::model
