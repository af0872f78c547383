#include "cases.hpp"

namespace qc::bench {

Subject::Subject(const Context& context, std::string format, host::WeightShape shape)
    : registry_(context.registry),
      device_(context.device),
      format_(std::move(format)),
      shape_(shape),
      most_tokens_(shape.experts * std::ranges::max(context.options.tokens)) {}

Weights Subject::descriptor(Layout layout) const {
  return registry_.weights(format_.c_str(), shape_.rows, shape_.cols, device_, layout, shape_.experts);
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

const host::DenseSample& Subject::all_activations(qc_dtype dtype) {
  if (!activations_.contains(dtype))
    activations_[dtype] = host::sample_activations(registry_, most_tokens_, shape_.cols, dtype, device_);
  return activations_.at(dtype);
}

Tensor Subject::activations(qc_dtype dtype, int64_t tokens) {
  Tensor first_rows = all_activations(dtype).tensor.view();
  first_rows.shape[0] = tokens;
  return first_rows;
}

double Subject::sum(qc_dtype dtype, int64_t token, int64_t row) {
  std::vector<double>& sums = sums_[{dtype, token % host::prime_rows}];
  if (sums.empty()) {
    sums = host::reference_product(all_activations(dtype).pattern.row(token), sample().pattern.values,
                                   shape_.cols);
  }
  return sums[row % std::ssize(sums)];
}

void Subject::check(const host::OwnedTensor& y, const std::function<double(int64_t, int64_t)>& expected,
                    const char* when, Row& row) {
  const host::RowError error = host::sampled_error(y, expected);
  row.error = error;
  const auto asks = [&](const char* setting) { return row.asked.find(setting) != std::string::npos; };
  const qc_dtype narrowest = asks("activations=bf16") ? qc_dtype{QC_BF16} : y.view().dtype;
  const double tolerance = asks("activations=int8")
                               ? host::int8_product_tolerance
                               : host::product_tolerance(narrowest, weights(Layout::prepared).view());
  if (error.relative <= tolerance) return;
  throw std::runtime_error(cat(when, ", row ", error.row, " of y has a relative error of ",
                               scientific(error.relative), "; the limit is ", tolerance));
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
    row.chosen = host::chosen_variant(*planned);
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
