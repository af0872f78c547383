// One run: checks the arguments against the plan, then calls the kernel. Nothing here allocates or locks
// unless it is about to fail.
#include "plan.hpp"
#include "settings.hpp"
#include "shapes.hpp"
#include "weights.hpp"

namespace qc::core {
namespace {

class Run {
 public:
  Run(const qc_plan& plan, const qc_arg* args, uint64_t arg_count)
      : plan_(plan),
        settings_(plan.settings),
        op_(*settings_.operation),
        arguments_(op_, args, arg_count),
        bindings_(settings_.start),
        footprint_(settings_.device) {
    std::ranges::copy(settings_.values, values_.begin());
  }

  void execute(const qc_launch* launch) {
    check_presence();
    for_each_slot(arguments_.given() & op_.dims, [&](size_t slot) { read_dimension(slot); });
    for_each_slot(arguments_.given() & op_.attributes, [&](size_t slot) { read_attribute(slot); });
    read_shapes();
    read_memory();
    for (const registry::Rule* rule : settings_.open_rules) check_rule(op_, *rule, bindings_);
    read_launch(launch);
    footprint_.check_overlap();
    call_kernel();
  }

 private:
  [[nodiscard]] const std::string& name(size_t slot) const { return op_.parameters[slot].name; }

  [[noreturn]] void refuse_unsupported(size_t slot) const {
    fail(QC_NOT_IMPLEMENTED, "the kernel ", plan_.chosen.kernel->full_name(), " does not support the given ",
         name(slot), "; pass it when planning, to get a kernel that does");
  }

  void check_presence() {
    if (const Mask missing = settings_.required & ~arguments_.given(); missing != 0) {
      fail(QC_INVALID_ARGUMENT, "missing ", join(op_.names_of(missing)));
    }
    const Mask extras = arguments_.given() & (op_.tensors | op_.weights) & ~settings_.required;
    for_each_slot(extras & ~plan_.chosen.asked, [&](size_t slot) { refuse_unsupported(slot); });
    bindings_.present |= arguments_.given();
    bindings_.absent = ~bindings_.present;
  }

  void read_dimension(size_t slot) {
    const int64_t value = arguments_[slot].value.integer;
    if (holds(bindings_.known, slot) && bindings_.values[slot] != value) {
      fail(QC_INVALID_SHAPE, name(slot), " is ", value, ", but the plan has ", bindings_.values[slot]);
    }
    bindings_.set(slot, value);
  }

  void read_attribute(size_t slot) {
    const Parameter& parameter = op_.parameters[slot];
    const qc_arg& arg = arguments_[slot];
    const bool is_number = arg.kind == QC_ARG_INT || arg.kind == QC_ARG_FLOAT;
    const qc_arg value = is_number ? read_number(parameter, arg) : arg;
    const qc_arg& planned = settings_.values[slot];
    if (!parameter.attribute.at_run) {
      const bool same = parameter.attribute.type == registry::Type::format && planned.kind == QC_ARG_STRING
                            ? equal_ignoring_case(value.value.string, planned.value.string)
                            : same_value(value, planned);
      if (same) return;
      fail(QC_INVALID_ARGUMENT, name(slot), " is ", show_value(value), ", but the plan has ",
           show_value(planned));
    }
    if (!holds(plan_.chosen.asked, slot) && is_unusual(settings_, slot, value)) refuse_unsupported(slot);
    values_[slot] = value;
    bindings_.known &= ~bit(slot);
    if (value.kind == QC_ARG_INT) bindings_.set(slot, value.value.integer);
  }

  void read_shapes() {
    for_each_slot(settings_.unshaped & op_.bounded & ~bindings_.known,
                  [&](size_t slot) { bindings_.set(slot, settings_.sizes.values[slot]); });
    const Mask unchecked = bind_shapes(op_, arguments_, bindings_, settings_.start.known & op_.planned);
    for_each_slot(unchecked, [&](size_t slot) {
      Mask used = 0;
      for (const registry::Form& form : op_.parameters[slot].forms) {
        if (!is_ruled_out(form, bindings_))
          used |= values_needed(form) | (form.when ? form.when->values_used() : 0);
      }
      fail(QC_INVALID_SHAPE, "the shape of ", name(slot), " depends on ",
           join(op_.names_of(used & ~bindings_.known)), ", which no argument gives; pass it by name");
    });
    if (const Mask unplanned = settings_.unplanned & bindings_.known; unplanned != 0) {
      fail(QC_INVALID_ARGUMENT, "this run has ", registry::show_values(op_.scope, unplanned, bindings_),
           ", but the plan was made without ", join(op_.names_of(unplanned)));
    }
    for_each_slot(op_.dims, [&](size_t slot) {
      const bool known = holds(bindings_.known, slot);
      const int64_t value = known ? bindings_.values[slot] : 0;
      if (holds(op_.bounded, slot) && known && value > settings_.sizes.values[slot]) {
        fail(QC_INVALID_SHAPE, name(slot), " is ", value, ", above the planned bound ",
             settings_.sizes.values[slot]);
      }
      values_[slot].kind = known ? QC_ARG_INT : QC_ARG_NONE;
      values_[slot].value.integer = value;
    });
  }

  void read_memory() {
    WeightsView* view = weights_.data();
    for_each_slot(arguments_.given() & op_.weights, [&](size_t slot) {
      const Parameter& parameter = op_.parameters[slot];
      add_weights(parameter, settings_.formats[parameter.format_slot], *arguments_[slot].value.weights, *view,
                  footprint_);
      values_[slot] = qc_arg_weights(parameter.name.c_str(), &(view++)->weights);
    });
    for_each_slot(arguments_.tensors(), [&](size_t slot) {
      const Parameter& parameter = op_.parameters[slot];
      const char* own_name = parameter.name.c_str();
      footprint_.add_tensor(own_name, *arguments_[slot].value.tensor, parameter.strides,
                            parameter.access != registry::Access::in, tensors_[slot], bit(slot),
                            parameter.may_alias);
      values_[slot] = qc_arg_tensor(own_name, &tensors_[slot]);
    });
  }

  void read_launch(const qc_launch* launch) {
    launch_ = whole_launch(launch);
    // A plugin may pass on a copy that ends at the status word. The hint is for its last step at most.
    launch_.struct_size = offsetof(qc_launch, next_weights);
    check_flags(launch_.flags, QC_RUN_CONSTANT_WEIGHTS, "the launch");
    const uint64_t needed = plan_.chosen.workspace_bytes;
    const uint64_t offered = launch_.workspace == nullptr ? 0 : launch_.workspace_bytes;
    if (offered < needed)
      fail(QC_INSUFFICIENT_WORKSPACE, "the workspace has ", offered, " bytes, but the plan needs ", needed);
    footprint_.add_bytes("the workspace", launch_.workspace, needed, QC_WORKSPACE_ALIGNMENT, true);
    if (launch_.next_weights != nullptr) {
      const qc_weights& next = sized(launch_.next_weights, QC_WEIGHTS_SIZE, "next_weights");
      if (next.device.type != settings_.device.type || next.device.ordinal != settings_.device.ordinal)
        fail(QC_INVALID_ARGUMENT, "next_weights are not on the plan's device");
    }
    if (launch_.status != nullptr) {
      footprint_.add_bytes("the status word", launch_.status, sizeof(uint32_t), alignof(uint32_t), true);
    }
  }

  void call_kernel() {
    // On the CPU a fault is an error too, so the kernel gets a word that holds only this run's.
    uint32_t faults = 0;
    uint32_t* const host_status = launch_.status;
    if (settings_.device.type == QC_CPU) launch_.status = &faults;
    // NOLINTNEXTLINE(bugprone-sizeof-expression): the last field is a pointer.
    const qc_call call{QC_SIZE_THROUGH(qc_call, launch), values_.data(), &launch_};
    const PluginCall plugin_call;
    const qc_status status = plan_.chosen.code->run(plan_.chosen.state.get(), &call);
    launch_.status = host_status;
    if (faults != 0 && host_status != nullptr) __atomic_fetch_or(host_status, faults, __ATOMIC_RELAXED);
    plugin_call.check(status);
    if (faults != 0) {
      fail(QC_INVALID_ARGUMENT,
           (faults & QC_FAULT_INDEX) != 0 ? "an index is out of range" : "the data holds an invalid value");
    }
  }

  const qc_plan& plan_;
  const Settings& settings_;
  const Operation& op_;
  const Arguments arguments_;
  Bindings bindings_;
  Footprint footprint_;
  qc_launch launch_{};
  // Left unset until used: clearing them would cost more than all the checks.
  std::array<qc_arg, registry::kMaxNames> values_;
  std::array<qc_tensor, registry::kMaxNames> tensors_;
  std::array<WeightsView, registry::kMaxWeights> weights_;
};

}  // namespace

void run(const qc_plan& plan, const qc_arg* args, uint64_t arg_count, const qc_launch* launch) {
  in_context(plan.label, [&] {
    if (plan.dry) fail(QC_INVALID_ARGUMENT, "a plan made with assume_arch cannot run");
    Run(plan, args, arg_count).execute(launch);
  });
}

}  // namespace qc::core
