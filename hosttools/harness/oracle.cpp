#include "harness/oracle.hpp"

#include "common/reference.hpp"
#include "harness/compare.hpp"

#include <deque>

namespace qc::harness {
namespace {

// About ten times the error of a right bf16 product, so that nearly every nudge flips a tie that it could.
constexpr float nudge = 0.02F;
constexpr uint64_t nudge_directions = 3;

// It reads canonical weights where it may, so that it shares no layout code with the target.
Case with_canonical_weights(Case call) {
  call.layout = Layout::canonical;
  return call;
}

class Reference {
 public:
  Reference(const Setup& setup, Filler& filler)
      : setup_(setup),
        filler_(filler),
        call_(with_canonical_weights(setup.call)),
        plan_(plan_reference(setup.registry, setup.declaration, call_)),
        operands_(declare_operands(setup.registry, setup.declaration, call_, plan_)),
        staging_(setup.pool, cpu, operands_, Placement::dense, plan_.workspace_bytes()) {}

  Oracle consult() {
    Oracle oracle;
    for (Round& round : oracle.rounds) {
      round.operands = declare_operands(setup_.registry, setup_.declaration, setup_.call, plan_);
      filler_.fill(setup_.declaration, setup_.call, seed_, round.operands);
      round.expected = run_next();
      round.near_ties.resize(operands_.size());
      if (selects_by_score()) find_near_ties(round);
      if (!call_.has_bad_data) continue;
      oracle.spoilt = spoil(round.expected);
      break;
    }
    for (size_t i = 0; i < operands_.size(); ++i) oracle.typical.push_back(typical_size(i));
    return oracle;
  }

 private:
  Results run(const Operands& operands) {
    staging_.load(operands, call_.writes_part ? nan_byte : reference_poison);
    staging_.run(plan_, call_, host::Stream(setup_.registry, cpu), 0);
    std::vector<std::string> findings;
    Results results = staging_.collect(findings);
    if (!findings.empty()) throw std::runtime_error(findings.front());
    return results;
  }

  std::vector<Spoilt> spoil(const Results& clean) {
    std::vector<Spoilt> all;
    for (const Corruption& corruption : corruptions(setup_.declaration, call_, operands_)) {
      staging_.load(corruption.applied_to(operands_), reference_poison);
      staging_.run_on_bad_data(plan_, call_, host::Stream(setup_.registry, cpu), true, false);
      std::vector<std::string> findings;
      all.push_back({corruption, staging_.collect(findings, true), staging_.faults()});
      if (const auto broken = broken_rule(operands_, clean, all.back())) findings.push_back(*broken);
      if (!findings.empty())
        throw std::runtime_error("with " + corruption.describe(operands_) + ": " + findings.front());
    }
    return all;
  }

  Results run_next() {
    filler_.fill(setup_.declaration, call_, seed_++, operands_);
    return run(operands_);
  }

  static bool is_index_output(const Operand& operand) {
    return operand.kind == Operand::Kind::tensor && operand.access != Access::in &&
           !is_float(operand.shape.dtype);
  }

  // It outputs integers, and declares that its sums are only close.
  [[nodiscard]] bool selects_by_score() const {
    const auto& parameters = setup_.declaration.parameters;
    return std::any_of(operands_.begin(), operands_.end(), is_index_output) &&
           std::any_of(parameters.begin(), parameters.end(),
                       [](const Parameter& parameter) { return parameter.compare == Compare::rows; });
  }

  [[nodiscard]] Operands nudged(uint64_t direction, float amount) const {
    Operands moved = operands_;
    host::Random seeds(~direction);
    for (Operand& operand : moved) {
      const qc_dtype dtype = operand.shape.dtype;
      if (operand.kind != Operand::Kind::tensor || operand.contents.empty() || !is_float(dtype)) continue;
      std::vector<float> values = host::decode(operand.contents, dtype);
      const std::vector<float> noise = host::normal_values(std::ssize(values), seeds.next(), amount);
      for (size_t i = 0; i < values.size(); ++i) values[i] *= 1 + noise[i];
      operand.contents = host::encode(values, dtype);
    }
    return moved;
  }

  void find_near_ties(Round& round) {
    for (uint64_t trial = 0; trial < 2 * nudge_directions; ++trial) {
      const Results results = run(nudged(trial / 2, trial % 2 == 0 ? nudge : -nudge));
      for (size_t i = 0; i < results.size(); ++i) {
        if (!is_index_output(operands_[i])) continue;
        for (size_t byte = 0; byte < results[i].size(); ++byte) {
          if (results[i][byte] == round.expected[i][byte]) continue;
          round.near_ties[i].insert(byte / qc_dtype_bytes(operands_[i].shape.dtype));
        }
      }
    }
  }

  // An output of a few values may be nearly zero by chance, so more inputs show its usual size.
  double typical_size(size_t index) {
    const Tensor shape = operands_[index].shape;
    const int64_t elements = shape.elements();
    if (operands_[index].compare != Compare::rows || elements == 0 || elements >= host::short_row_columns)
      return 0;
    std::vector<double> values;
    while (std::ssize(values) < host::short_row_columns) {
      const std::vector<double> more = widen(run_next()[index], shape.dtype);
      values.insert(values.end(), more.begin(), more.end());
    }
    return host::root_mean_square(values);
  }

  const Setup& setup_;
  Filler& filler_;
  Case call_;
  Plan plan_;
  Operands operands_;
  Staging staging_;
  uint64_t seed_ = 0;
};

}  // namespace

host::Bytes Round::without_near_ties(size_t operand, host::Bytes actual, const host::Bytes& wanted) const {
  const size_t width = qc_dtype_bytes(operands[operand].shape.dtype);
  for (const size_t element : near_ties[operand]) {
    std::memcpy(&actual[element * width], &wanted[element * width], width);
  }
  return actual;
}

Plan plan_reference(const Registry& registry, const Declaration& declaration, const Case& call) {
  std::vector<Arg> args = named_arguments(call);
  const Plan by_names = registry.plan(call.operation.c_str(), cpu, args);
  // Other tensors' shapes may depend on which optional ones are there.
  std::deque<Tensor> stand_ins;
  for (const Parameter& parameter : declaration.parameters) {
    const char* name = parameter.name.c_str();
    if (!parameter.is_weights && parameter.access == Access::in && call.optionals.contains(name))
      args.emplace_back(name, stand_ins.emplace_back(by_names.shape(name)));
  }
  return stand_ins.empty() ? by_names : registry.plan(call.operation.c_str(), cpu, args);
}

Oracle consult_reference(const Setup& setup, Filler& filler) { return Reference(setup, filler).consult(); }

}  // namespace qc::harness
