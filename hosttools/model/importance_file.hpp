// Writes an importance matrix as llama.cpp's GGUF kind.
#pragma once

#include <map>

#include "model/entry.hpp"

namespace qc::model {

class ImportanceFile {
 public:
  // For each expert, in f32: the number of tokens that it saw, and then the sum of squares of each column.
  void add(const Entry& entry, checkpoint::Bytes measured);

  [[nodiscard]] std::string contents(const std::string& text, uint64_t sequences, uint64_t length) const;

 private:
  struct Sums {
    std::vector<float> squares;
    std::vector<float> counts;
  };

  std::map<std::string, Sums> by_name_;
};

}  // namespace qc::model
