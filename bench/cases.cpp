#include "cases.hpp"

namespace qc::bench {

Weights Subject::descriptor(Layout layout) const {
  return registry_.weights(format_.c_str(), shape_.rows, shape_.cols, device_, layout);
}

const host::PackedSample& Subject::sample() {
  if (!sample_) sample_ = host::sample_packed_weights(registry_, format_, shape_, device_);
  return *sample_;
}

const host::OwnedWeights& Subject::weights(Layout layout) {
  if (layout == Layout::canonical) return sample().canonical;
  if (!prepared_) prepared_ = host::prepare(registry_, sample().canonical);
  return *prepared_;
}

const host::ColdWeights& Subject::copies(Layout layout) {
  return copies_.try_emplace(layout, registry_, weights(layout)).first->second;
}

Row Subject::row(const char* kernel, const char* dtype, std::string asked) const {
  Row row;
  row.kernel = kernel;
  row.format = format_;
  row.dtype = dtype;
  row.shape = shape_;
  row.asked = std::move(asked);
  return row;
}

void run_case(Context& context, Row row, const std::function<Plan()>& plan,
              const std::function<void(const Plan&, Row&)>& measure) {
  std::optional<Plan> planned;
  try {
    planned = plan();
    row.chosen = chosen_variant(*planned);
    measure(*planned, row);
  } catch (const Error& error) {
    // A GPU in trouble also refuses to plan, and that is no reason to skip.
    row.status = planned || error.status() == QC_RUNTIME_ERROR ? Status::fail : Status::skip;
    row.notes = error.what();
  } catch (const std::exception& error) {
    row.status = Status::fail;
    row.notes = error.what();
  }
  context.report(std::move(row));
}

}  // namespace qc::bench
