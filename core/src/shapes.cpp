#include "shapes.hpp"

#include "registry/dtype.hpp"

namespace qc::core {
namespace {

using registry::dtype_info;
using registry::Fit;
using registry::Form;

// What a form is matched against.
class Look {
 public:
  Look(const qc_arg& arg, const Parameter& parameter) {
    if (arg.kind == QC_ARG_TENSOR) {
      dtype = arg.value.tensor->dtype;
      shape = {arg.value.tensor->shape, static_cast<size_t>(arg.value.tensor->rank)};
      return;
    }
    const qc_weights& weights = *arg.value.weights;
    weights_shape_ = {weights.experts, weights.rows, weights.cols};
    const bool plain = weights.experts == 1 && parameter.forms[0].shape.size() == 2;
    shape = std::span(weights_shape_).subspan(plain ? 1 : 0);
  }
  Look(const Look&) = delete;
  Look& operator=(const Look&) = delete;

  qc_dtype dtype = 0;  // 0 for weights
  std::span<const int64_t> shape;

 private:
  std::array<int64_t, 3> weights_shape_{};
};

bool accepts_dtype(const Operation& operation, const Form& form, qc_dtype dtype, const Bindings& bindings) {
  if (!form.dtype_slot) return dtype == 0 || std::ranges::find(form.dtypes, dtype) != form.dtypes.end();
  if (holds(bindings.known, *form.dtype_slot)) return bindings.values[*form.dtype_slot] == dtype;
  return std::ranges::count(operation.scope[*form.dtype_slot].words, dtype_info(dtype).name) != 0;
}

Fit match(const Operation& operation, const Form& form, const Look& look, Bindings& bindings) {
  if (form.shape.size() != look.shape.size() || !accepts_dtype(operation, form, look.dtype, bindings))
    return Fit::no;
  if (form.dtype_slot) bindings.set(*form.dtype_slot, look.dtype);
  Fit fit = Fit::yes;
  for (size_t axis = 0; axis < form.shape.size(); ++axis) {
    const Fit axis_fit = form.shape[axis].match(look.shape[axis], bindings);
    if (axis_fit == Fit::no) return Fit::no;
    if (axis_fit == Fit::undecided) fit = Fit::undecided;
  }
  if (!form.when) return fit;
  const registry::Outcome allowed = form.when->evaluate(bindings);
  if (allowed.is_false()) return Fit::no;
  return allowed.known() ? fit : Fit::undecided;
}

std::string show_form(const Operation& operation, const Form& form, const Bindings& bindings) {
  Names dtypes;
  for (const qc_dtype dtype : form.dtypes) dtypes.emplace_back(dtype_info(dtype).name);
  if (form.dtype_slot) {
    const registry::Symbol& symbol = operation.scope[*form.dtype_slot];
    dtypes = holds(bindings.known, *form.dtype_slot) ? Names{symbol.name} : symbol.words;
  }
  return cat(join(dtypes, "|"), dtypes.empty() ? "[" : " [", join(registry::texts_of(form.shape)), "]",
             form.when ? " when " + form.when->text() : "");
}

[[noreturn, gnu::cold]] void refuse_misfit(const Operation& operation, const Parameter& parameter,
                                           const Look& look, const Bindings& bindings, Mask planned) {
  Names forms;
  Mask used = 0;
  qc_status status = QC_INVALID_ARGUMENT;
  for (const Form& form : parameter.forms) {
    forms.push_back(show_form(operation, form, bindings));
    used |= values_needed(form) | (form.when ? form.when->values_used() : 0);
    if (status == QC_INVALID_SHAPE || is_ruled_out(form, bindings)) continue;
    status = accepts_dtype(operation, form, look.dtype, bindings) ? QC_INVALID_SHAPE : QC_UNSUPPORTED_DTYPE;
  }
  const std::string from_plan = registry::show_values(operation.scope, used & planned, bindings);
  const std::string from_others = registry::show_values(operation.scope, used & ~planned, bindings);
  fail(status, parameter.name, " is ", look.dtype == 0 ? "" : cat(dtype_info(look.dtype).name, " "),
       shape_text(look.shape), ", but must be ", join(forms, " or "),
       from_plan.empty() ? "" : "; the plan has ", from_plan,
       from_others.empty() ? "" : "; the other arguments give ", from_others);
}

// Until `commit`, a choice among forms waits for the names that would decide it.
Fit bind_one(const Operation& operation, size_t slot, const qc_arg& arg, bool commit, Bindings& bindings,
             Mask planned) {
  const Parameter& parameter = operation.parameters[slot];
  const Look look(arg, parameter);
  const Mask known = bindings.known;
  for (const Form& form : parameter.forms) {
    const Fit fit = match(operation, form, look, bindings);
    if (fit == Fit::no || (fit == Fit::undecided && !commit && parameter.forms.size() > 1))
      bindings.known = known;
    if (fit != Fit::no) return fit;
  }
  refuse_misfit(operation, parameter, look, bindings, planned);
}

}  // namespace

Mask bind_shapes(const Operation& operation, const Arguments& arguments, Bindings& bindings, Mask planned) {
  Mask pending = arguments.tensors() | (arguments.given() & operation.weights);
  // Arguments with one form go first, then those with a choice, then the tensors of attributes, so
  // that dimensions come from where they are least in doubt.
  Mask choices = 0;
  for_each_slot(pending,
                [&](size_t slot) { choices |= operation.parameters[slot].forms.size() > 1 ? bit(slot) : 0; });
  for (bool commit = false; pending != 0;) {
    const Mask known = bindings.known;
    for (const Mask group : {~choices & ~operation.attributes, choices, operation.attributes}) {
      for_each_slot(pending & group, [&](size_t slot) {
        if (bind_one(operation, slot, arguments[slot], commit, bindings, planned) == Fit::yes)
          pending &= ~bit(slot);
      });
    }
    if (bindings.known != known) continue;
    if (commit) break;
    commit = true;
  }
  return pending;
}

bool evaluate_shape(const Operation& operation, size_t slot, const Bindings& bindings, qc_tensor& tensor) {
  const Parameter& parameter = operation.parameters[slot];
  for (const Form& form : parameter.forms) {
    if (is_ruled_out(form, bindings) || (values_needed(form) & ~bindings.known) != 0) continue;
    std::vector<int64_t> shape;
    for (const registry::Expression& axis : form.shape) {
      const registry::Outcome extent = axis.evaluate(bindings);
      if (!extent.unknown()) shape.push_back(extent.known() ? extent.value : -1);
    }
    if (shape.size() != form.shape.size()) continue;
    if (!extents_fit(shape, kMostElements)) {
      fail(QC_INVALID_SHAPE, parameter.name, " would be [", join(registry::texts_of(form.shape)), "] with ",
           registry::show_values(operation.scope, registry::values_used(form.shape), bindings),
           ", which is undefined, negative or more than 2^56 elements");
    }
    tensor.dtype = form.dtypes.empty() ? 0 : form.dtypes[0];
    if (form.dtype_slot) tensor.dtype = static_cast<qc_dtype>(bindings.values[*form.dtype_slot]);
    tensor.rank = static_cast<int32_t>(shape.size());
    shape.resize(QC_MAX_RANK);
    std::ranges::copy(shape, tensor.shape);
    std::ranges::fill(tensor.strides, 0);
    return true;
  }
  return false;
}

bool is_ruled_out(const Form& form, const Bindings& bindings) {
  return form.when && form.when->evaluate(bindings).is_false();
}

Mask values_needed(const Form& form) {
  return registry::values_used(form.shape) | (form.dtype_slot ? bit(*form.dtype_slot) : 0);
}

}  // namespace qc::core
