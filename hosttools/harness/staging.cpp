#include "harness/staging.hpp"

namespace qc::harness {
namespace {

Operand scratch(const char* name, uint64_t bytes) {
  Operand operand;
  operand.name = name;
  operand.access = Access::out;
  operand.shape = Tensor(nullptr, QC_U8, {static_cast<int64_t>(bytes)});
  return operand;
}

uint32_t word_of(const host::Bytes& bytes) {
  uint32_t word = 0;
  std::memcpy(&word, bytes.data(), sizeof word);
  return word;
}

}  // namespace

Arguments::Arguments(const Operands& operands, std::vector<Tensor> views) : views_(std::move(views)) {
  for (size_t i = 0; i < operands.size(); ++i) {
    const char* name = operands[i].name.c_str();
    if (operands[i].kind == Operand::Kind::tensor || operands[i].kind == Operand::Kind::attribute) {
      list_.emplace_back(name, views_[i]);
    } else if (operands[i].kind == Operand::Kind::weights) {
      Weights& weights = weights_.emplace_back(operands[i].descriptor);
      weights.device = views_[i].device;
      weights.data = views_[i].data;
      planes_.emplace_back();
      list_.emplace_back(name, weights);
    } else {
      planes_.back().push_back(qc_arg_tensor(name, &views_[i]));
      weights_.back().planes = planes_.back().data();
      weights_.back().plane_count = planes_.back().size();
    }
  }
}

Staging::Staging(Pool& pool, Device device, const Operands& operands, Placement placement,
                 uint64_t workspace_bytes, const Staging* lender)
    : workspace_(pool, device, scratch("the workspace", workspace_bytes), Placement::dense),
      status_(pool, device, scratch("the status word", sizeof(uint32_t)), Placement::dense) {
  std::vector<Tensor> views;
  for (size_t i = 0; i < operands.size(); ++i) {
    const bool borrowed = lender != nullptr && operands[i].access == Access::in;
    operands_.push_back(borrowed ? lender->operands_[i]
                                 : std::make_shared<Guarded>(pool, device, operands[i], placement));
    views.push_back(operands_.back()->view());
  }
  arguments_.emplace(operands, std::move(views));
}

void Staging::load(const Operands& operands, uint8_t poison) {
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].access == Access::in) operands_[i]->load(operands[i].contents, poison);
  }
  workspace_.load({}, nan_byte);
  reset_outputs(operands, poison);
}

void Staging::reset_outputs(const Operands& operands, uint8_t poison) {
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].access != Access::in) operands_[i]->load(operands[i].contents, poison);
  }
  status_.load({}, 0);
}

void Staging::launch(const Plan& plan, const Case& call, const host::Stream& stream, uint32_t flags,
                     void* status) const {
  std::vector<Arg> args = arguments_->list();
  for (const auto& [name, number] : call.numbers) {
    const auto is_named = [&wanted = name](const Arg& arg) { return arg.name == wanted; };
    if (std::none_of(args.begin(), args.end(), is_named)) args.emplace_back(name.c_str(), number);
  }
  Launch launch(stream.handle(), workspace_.view().data, dense_bytes(workspace_.view()), flags);
  launch.status = static_cast<uint32_t*>(status);
  plan.run(args, launch);
}

void Staging::run(const Plan& plan, const Case& call, const host::Stream& stream, uint32_t flags) const {
  launch(plan, call, stream, flags, status_.view().data);
}

void Staging::run_on_bad_data(const Plan& plan, const Case& call, const host::Stream& stream,
                              bool has_status_word, bool expects_fault) const {
  try {
    launch(plan, call, stream, 0, has_status_word ? status_.view().data : nullptr);
  } catch (const Error& error) {
    const bool is_on_cpu = status_.view().device.type == QC_CPU;
    if (!is_on_cpu || error.status() != QC_INVALID_ARGUMENT || (!expects_fault && faults() == 0)) throw;
  }
  stream.synchronize();
}

Results Staging::collect(std::vector<std::string>& findings, bool allows_faults) const {
  Results results;
  for (const auto& operand : operands_) results.push_back(operand->collect(findings));
  workspace_.collect(findings);
  const uint32_t found = word_of(status_.collect(findings));
  if (found != 0 && !allows_faults)
    findings.push_back("valid inputs set the status word to " + std::to_string(found));
  return results;
}

uint32_t Staging::faults() const {
  std::vector<std::string> left_for_collect;
  return word_of(status_.collect(left_for_collect));
}

}  // namespace qc::harness
