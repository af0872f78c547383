// A checkpoint's metadata as qc_value. A list costs memory only once it is asked for.
#pragma once

#include <quixicore/checkpoint.h>

#include <map>

#include "checkpoint/checkpoint.hpp"

namespace qc::checkpoint_api {

class Values {
 public:
  // As qc_checkpoint_metadata. Results last as long as this and the file.
  const qc_value* find(const checkpoint::Checkpoint& file, const char* key);

 private:
  const qc_value& of(const checkpoint::Value& value);
  qc_value converted(const checkpoint::Value& value);
  qc_value list_of(std::vector<qc_value> items);

  std::deque<std::vector<qc_value>> lists_;
  std::map<const checkpoint::Value*, qc_value> known_;
  std::optional<qc_value> all_;
};

}  // namespace qc::checkpoint_api
