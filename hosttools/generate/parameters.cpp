#include "generate/parameters.hpp"

namespace qc::generate {

const qc_entry& Parameters::entry(const std::string& name) const {
  const qc_entry* found = checkpoint_.find(name);
  if (found == nullptr) refuse("the tensor " + name + " is missing");
  return *found;
}

const qc_entry& Parameters::checked(const std::string& name, host::WeightShape shape) {
  const qc_entry& found = entry(name);
  if (found.experts != shape.experts || found.rows != shape.rows || found.cols != shape.cols ||
      found.experts * found.rows * found.cols == 0) {
    std::vector<int64_t> wanted{shape.experts, shape.rows, shape.cols};
    while (wanted.size() > 1 && wanted[0] == 1) wanted.erase(wanted.begin());
    refuse(name + " is " + shape_text(std::span(found.shape, found.rank)) + ", but the metadata calls for " +
           shape_text(wanted));
  }
  if (found.format == nullptr && found.dtype != QC_F16 && found.dtype != QC_BF16 && found.dtype != QC_F32)
    refuse(name + " is of the type " + found.origin + ", which no plugin provides");
  if ((found.flags & QC_ENTRY_PERMUTED) != 0)
    refuse(name + " is in act-order, which this host does not apply");
  used_.insert(name);
  return found;
}

void Parameters::load_at_commit(const Parameter& parameter, const Tensor& memory) {
  staging_bytes_ = std::max(staging_bytes_, parameter.workspace_bytes());
  memory_.at_commit([this, parameter, &memory] {
    parameter.load(memory.data, parameter.bytes(),
                   {memory_.stream().handle(), staging_->data, staging_bytes_});
  });
}

const Tensor& Parameters::dense(const qc_entry& entry, const std::vector<int64_t>& shape) {
  if (entry.format != nullptr) refuse(cat(entry.name, " must be dense, not ", entry.format));
  const Tensor*& tensor = dense_[entry.name];
  if (tensor == nullptr) {
    tensor = &memory_.tensor(dtype_, shape);
    load_at_commit(checkpoint_.parameter(entry.name, memory_.device(), {.dtype = dtype_}), *tensor);
  }
  return *tensor;
}

const Tensor& Parameters::vector(const std::string& name, int64_t length) {
  return dense(checked(name, {1, length}), {length});
}

Matrix Parameters::matrix(const std::string& name, int64_t rows, int64_t cols) {
  if (const qc_weights* packed = joined({name}, {rows, cols})) return {packed, nullptr};
  return {nullptr, &dense(entry(name), {rows, cols})};
}

const qc_weights* Parameters::joined(const Names& names, host::WeightShape each) {
  std::vector<const qc_entry*> parts;
  for (const std::string& name : names) parts.push_back(&checked(name, each));
  const auto joins = [&](const qc_entry* part) {
    return part->format != nullptr && std::string_view(part->format) == parts[0]->format &&
           (parts.size() == 1 || part->plane_count == 0);
  };
  if (!std::ranges::all_of(parts, joins)) return nullptr;
  if (const auto known = packed_.find(names); known != packed_.end()) return known->second.weights();
  const Parameter& parameter =
      packed_.emplace(names, checkpoint_.parameter(names, memory_.device())).first->second;
  load_at_commit(parameter, memory_.tensor(QC_U8, {static_cast<int64_t>(parameter.bytes())}));
  return parameter.weights();
}

void Parameters::finish(const Description& described) {
  const std::set<std::string> spare = described.json.at("spare");
  for (const qc_entry* entry : checkpoint_.entries()) {
    if (!used_.contains(entry->name) && !spare.contains(entry->name))
      refuse("this host has no use for the tensor " + quote(entry->name) + ", so it cannot run the model");
  }
  staging_ = &memory_.tensor(QC_U8, {static_cast<int64_t>(staging_bytes_)});
}

}  // namespace qc::generate
