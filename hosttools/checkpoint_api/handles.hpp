// What the two opaque handles of checkpoint.h hold.
#pragma once

#include <quixicore/checkpoint.h>

#include <mutex>

#include "checkpoint_api/values.hpp"
#include "model/model.hpp"

struct qc_checkpoint : std::enable_shared_from_this<qc_checkpoint> {
  qc_checkpoint(const qc_registry& opened, const std::vector<std::string>& paths);

  qc::Registry registry;
  qc::model::Model model;
  std::vector<std::string> files;
  std::vector<const char*> file_pointers;
  std::vector<qc_entry> entries;  // in the model's order
  std::vector<const qc_entry*> entry_pointers;

  mutable std::mutex mutex;  // of the next two, which are filled as they are asked for
  mutable qc::checkpoint_api::Values values;
  mutable std::map<qc_settings, std::string> settings;
  std::shared_ptr<qc_checkpoint> host_reference;  // dropped by qc_checkpoint_close; parameters hold their own
};

// The memory has the data, then each plane, and then the perm.
struct qc_parameter {
  std::shared_ptr<const qc_checkpoint> checkpoint;
  std::string label;  // the file and the tensor, which start every message
  std::vector<const qc::model::Entry*> parts;
  qc::Device device{};

  qc::Weights weights;
  qc::Tensor dense;
  std::vector<qc::Tensor> planes;
  std::vector<qc_arg> plane_args;
  qc::Tensor perm;
  std::vector<std::pair<void**, uint64_t>> offsets;  // of each descriptor's data in the memory
  uint64_t bytes = 0;

  std::vector<qc::model::PackedRows> rows;  // of each part
  int64_t rows_at_once = 0;
  std::optional<qc::Plan> prepare;
  uint64_t workspace_bytes = 0;  // the plan's own, and then the rows that wait for it

  [[nodiscard]] const qc::model::Entry& first() const { return *parts[0]; }
};
