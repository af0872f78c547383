#include "harness/harness.hpp"

#include "common/reference.hpp"
#include "harness/compare.hpp"
#include "harness/oracle.hpp"

#include <cmath>
#include <future>
#include <latch>
#include <utility>

namespace qc::harness {
namespace {

using Findings = std::vector<std::string>;

class Trials {
 public:
  Trials(const Setup& setup, const Oracle& oracle, const Target& target)
      : setup_(setup), oracle_(oracle), target_(target), stream_(setup.registry, target.device) {}

  Outcome run() {
    try {
      std::optional<Plan> plan = try_plan(setup_.call, true);
      if (!plan) return {Verdict::unsupported, {refusal_}};
      if (setup_.call.has_bad_data) return with_bad_data(*plan);
      from_graph(std::move(plan));
      if (findings_.empty()) on_streams();
      if (findings_.empty()) with_larger_bounds();
      if (findings_.empty())
        placed("misaligned views", plan_or_exact(setup_.call, true), Placement::misaligned);
    } catch (const std::exception& error) {
      findings_.push_back(trial_ + ": " + error.what());
    }
    return outcome();
  }

 private:
  [[nodiscard]] Outcome outcome() const {
    return {findings_.empty() ? Verdict::passed : Verdict::failed, findings_};
  }
  [[nodiscard]] const Round& first() const { return oracle_.rounds[0]; }

  // Nothing when the target does not implement the request.
  std::optional<Plan> try_plan(const Case& call, bool show_operands) {
    std::vector<Arg> args = named_arguments(call);
    for (const auto& [name, word] : target_.tuning) args.emplace_back(name.c_str(), word);
    Operands operands = declare_operands(setup_.registry, setup_.declaration, call,
                                         plan_reference(setup_.registry, setup_.declaration, call));
    std::erase_if(operands, [](const Operand& operand) { return operand.kind == Operand::Kind::attribute; });
    std::vector<Tensor> views;
    for (const Operand& operand : operands) views.emplace_back(operand.shape).device = target_.device;
    const Arguments stand_ins(operands, views);
    if (show_operands) args.insert(args.end(), stand_ins.list().begin(), stand_ins.list().end());
    try {
      return setup_.registry.plan(call.operation.c_str(), target_.device, args,
                                  {target_.kernel.empty() ? nullptr : target_.kernel.c_str()});
    } catch (const Error& error) {
      if (error.status() != QC_NOT_IMPLEMENTED) throw;
      refusal_ = error.what();
      return std::nullopt;
    }
  }

  // A target that takes the case may still refuse larger bounds, or a request that says less.
  Plan plan_or_exact(const Case& call, bool show_operands) {
    if (auto plan = try_plan(call, show_operands)) return *plan;
    return try_plan(setup_.call, true).value();
  }

  [[nodiscard]] Staging stage(const Plan& plan, Placement placement, const Staging* lender = nullptr) const {
    return {setup_.pool, target_.device, first().operands, placement, plan.workspace_bytes(), lender};
  }

  // The narrowest type that the values pass through sets it, whatever the output's own.
  [[nodiscard]] double row_tolerance() const {
    const auto operands = setup_.call.words.find("activations");
    // int8 is held to bf16's limit, since a value near the middle of two codes may get either.
    double tolerance =
        operands != setup_.call.words.end() && operands->second != "auto" ? host::row_tolerance(QC_BF16) : 0;
    for (const Operand& operand : first().operands) {
      if (operand.kind == Operand::Kind::weights) {
        Weights weights = operand.descriptor;
        weights.device = target_.device;
        tolerance = std::max(tolerance, host::product_tolerance(QC_F32, weights));
      } else if (operand.kind == Operand::Kind::tensor && is_float(operand.shape.dtype)) {
        tolerance = std::max(tolerance, host::row_tolerance(operand.shape.dtype));
      }
    }
    return tolerance;
  }

  // Against the reference, or bit for bit against an earlier run.
  Results judge(const Staging& staging, const Round& round, const Results* earlier = nullptr) {
    stream_.synchronize();
    Findings found;
    Results results = staging.collect(found);
    for (size_t i = 0; i < results.size(); ++i) {
      const Operand& operand = round.operands[i];
      if (operand.access == Access::in) continue;
      const auto difference =
          earlier != nullptr
              ? compare_bits(operand, results[i], (*earlier)[i])
              : compare_output(operand, round.without_near_ties(i, results[i], round.expected[i]),
                               round.expected[i], {row_tolerance(), oracle_.typical[i]});
      if (difference) found.push_back(*difference);
    }
    for (const std::string& finding : found) findings_.push_back(trial_ + ": " + finding);
    return results;
  }

  void from_graph(std::optional<Plan> plan) {
    trial_ = "first run, from a graph";
    Staging staging = stage(plan.value(), Placement::dense);
    staging.load(first().operands, nan_byte);
    // Only a graph on the CPU keeps this function, and with it the plan.
    std::function<void()> enqueue = [this, &staging, held = plan.value()] {
      staging.run(held, setup_.call, stream_, QC_RUN_CONSTANT_WEIGHTS);
    };
    plan.reset();
    const host::Graph graph(stream_, std::exchange(enqueue, nullptr));
    graph.launch();
    judge(staging, first());
    if (!findings_.empty()) return;

    trial_ = "graph replay with new inputs";
    staging.load(oracle_.rounds[1].operands, nan_byte);
    graph.launch();
    judge(staging, oracle_.rounds[1]);
  }

  void on_streams() {
    trial_ = "planned by names alone";
    const Plan plan = plan_or_exact(setup_.call, false);
    Staging staging = stage(plan, Placement::dense);
    staging.load(first().operands, nan_byte);
    staging.run(plan, setup_.call, stream_, 0);
    const Results results = judge(staging, first());
    if (!findings_.empty() || setup_.pool.is_for_sanitizer()) return;

    trial_ = "repeated, for the same bits";
    staging.reset_outputs(first().operands, nan_byte);
    staging.run(plan, setup_.call, stream_, 0);
    judge(staging, first(), &results);
    if (!findings_.empty()) return;

    trial_ = "two streams at once";
    Staging twin = stage(plan, Placement::dense, &staging);
    twin.load(first().operands, nan_byte);
    staging.reset_outputs(first().operands, nan_byte);
    run_together(plan, staging, twin);
    const Results ours = judge(staging, first());
    judge(twin, first(), &ours);
  }

  void run_together(const Plan& plan, const Staging& one, const Staging& other) const {
    // Several launches make sure that short kernels meet, unless each would build on the one before.
    const bool in_place = std::any_of(first().operands.begin(), first().operands.end(),
                                      [](const Operand& operand) { return operand.access == Access::inout; });
    const int launches = in_place || target_.device.type == QC_CPU ? 1 : 4;
    const host::Stream second_stream(setup_.registry, target_.device);
    std::latch start(2);
    const auto work = [&](const Staging& staging, const host::Stream& stream) {
      start.arrive_and_wait();
      for (int i = 0; i < launches; ++i) staging.run(plan, setup_.call, stream, QC_RUN_CONSTANT_WEIGHTS);
      stream.synchronize();
    };
    auto second = std::async(std::launch::async, [&] { work(other, second_stream); });
    work(one, stream_);
    second.get();
  }

  void with_larger_bounds() {
    trial_ = "gaps between rows, and larger bounds";
    Case larger = setup_.call;
    for (const Dimension& dim : setup_.declaration.dims) {
      if (dim.bounded) larger.dims.at(dim.name) = 2 * larger.dims.at(dim.name) + 67;
    }
    placed(trial_, plan_or_exact(larger, true), Placement::padded);
  }

  void placed(const std::string& trial, const Plan& plan, Placement placement) {
    trial_ = trial;
    Staging staging = stage(plan, placement);
    staging.load(first().operands, nan_byte);
    staging.run(plan, setup_.call, stream_, 0);
    judge(staging, first());
  }

  Outcome with_bad_data(const Plan& plan) {
    Staging staging = stage(plan, Placement::dense);
    for (const Spoilt& spoilt : oracle_.spoilt) {
      const Operands operands = spoilt.corruption.applied_to(first().operands);
      // Finite, or an unwritten output would pass for a marked one.
      const uint8_t poison = reference_poison - (spoilt.corruption.kind == Corruption::Kind::skip ? 0 : 1);
      for (const bool has_status_word : {false, true}) {
        if (has_status_word && setup_.pool.is_for_sanitizer() && target_.device.type != QC_CPU) continue;
        trial_ =
            "with " + spoilt.corruption.describe(operands) + (has_status_word ? "" : " and no status word");
        staging.load(operands, poison);
        staging.run_on_bad_data(plan, setup_.call, stream_, has_status_word, spoilt.faults != 0);
        judge_spoilt(staging, spoilt, has_status_word ? spoilt.faults : 0);
        if (!findings_.empty()) return outcome();
      }
    }
    return outcome();
  }

  void judge_spoilt(const Staging& staging, const Spoilt& spoilt, uint32_t faults) {
    Findings found;
    Results results = staging.collect(found, true);
    if (const uint32_t word = staging.faults(); (word != 0) != (faults != 0))
      found.push_back("the status word is " + std::to_string(word) + ", not " + std::to_string(faults));
    // A tile multiplies what it masks by zero, which NaN survives.
    const bool may_spread = std::isnan(spoilt.corruption.value) && spoilt.faults == 0;
    for (size_t i = 0; i < results.size(); ++i) {
      const Operand& operand = first().operands[i];
      if (operand.access == Access::in) continue;
      host::Bytes expected = spoilt.results[i];
      auto problem = remove_marks(operand, first().expected[i], may_spread, results[i], expected);
      if (!problem)
        problem = compare_output(operand, first().without_near_ties(i, results[i], expected), expected,
                                 {row_tolerance(), oracle_.typical[i]});
      if (problem) found.push_back(*problem);
    }
    for (const std::string& finding : found) findings_.push_back(trial_ + ": " + finding);
  }

  const Setup& setup_;
  const Oracle& oracle_;
  const Target& target_;
  host::Stream stream_;
  std::string trial_ = "planning";
  std::string refusal_;
  Findings findings_;
};

}  // namespace

std::vector<Outcome> Harness::verify(const Case& call, std::span<const Target> targets,
                                     const std::function<void(const Target&)>& begin_target) {
  if (!declarations_.contains(call.operation)) {
    declarations_[call.operation] = read_declaration(registry_, call.operation);
  }
  const Setup setup{registry_, declarations_.at(call.operation), call, pool_};
  Oracle oracle;
  try {
    oracle = consult_reference(setup, filler_);
  } catch (const std::exception& error) {
    const Outcome failure{Verdict::failed, {std::string("the CPU reference: ") + error.what()}};
    return {targets.size(), failure};
  }
  std::vector<Outcome> outcomes;
  for (const Target& target : targets) {
    if (begin_target) begin_target(target);
    outcomes.push_back(Trials(setup, oracle, target).run());
    outcomes.back().is_own_reference =
        target.device.type == QC_CPU &&
        target.kernel == kernel_of(plan_reference(registry_, setup.declaration, call));
  }
  return outcomes;
}

}  // namespace qc::harness
