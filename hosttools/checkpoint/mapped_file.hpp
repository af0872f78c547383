#pragma once

#include <memory>

#include "checkpoint/source.hpp"

namespace qc::checkpoint {

// A regular file, mapped for reading. It holds no descriptor, and its bytes stay put when it is moved.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);

  [[nodiscard]] const Source& source() const { return source_; }
  [[nodiscard]] const std::string& path() const { return source_.name; }
  [[nodiscard]] Bytes bytes() const { return source_.bytes; }
  void release_pages() const { source_.release_pages(); }

 private:
  Source source_;
  std::shared_ptr<void> mapping_;
};

}  // namespace qc::checkpoint
