// Rewriting a model in other formats. Everything that can be refused early is, and the new file's layout is
// known before any tensor is read, so only one is ever in memory.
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
};

// What becomes of one entry.
struct Step {
  const Entry* source = nullptr;
  Choice choice;            // Its target is "keep" when the entry is copied.
  std::string type{};       // in the output: a format, or a container's type
  bool important = false;   // An importance matrix guides its encoder.
  size_t first_tensor = 0;  // of the output's
  uint64_t bytes = 0;

  [[nodiscard]] bool copied() const { return choice.target == kKeep; }
  [[nodiscard]] bool encoded() const { return !copied() && dense_target(choice.target) == 0; }
};

class Conversion {
 public:
  using Sink = std::function<void(uint64_t offset, std::string_view bytes)>;

  Conversion(const Registry& registry, const Model& model, const Recipe& recipe, ConversionSettings settings);

  [[nodiscard]] const FileLayout& layout() const { return layout_; }
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }

  // Gives the sink the step's data.
  [[nodiscard]] SquaredError run(const Step& step, const Sink& sink) const;

 private:
  class Output;

  [[nodiscard]] bool to_gguf() const { return settings_.container == checkpoint::Container::gguf; }
  Entry add_step(const Entry& source, const Recipe& recipe);
  [[nodiscard]] std::vector<PlaneShape> new_planes(const host::FormatInfo& format,
                                                   host::WeightShape shape) const;
  [[nodiscard]] std::vector<checkpoint::Tensor> tensors_for(const Entry& result, const Step& step) const;

  void copy(const Entry& source, Output& output) const;
  SquaredError round(const Step& step, Output& output) const;
  SquaredError encode(const Step& step, Output& output) const;

  const Registry& registry_;
  const Model& model_;
  ConversionSettings settings_;
  std::vector<Step> steps_;
  std::vector<checkpoint::Tensor> tensors_;
  FileLayout layout_;
};

}  // namespace qc::model
