#include "settings.hpp"

#include "registry/dtype.hpp"
#include "shapes.hpp"
#include "weights.hpp"

namespace qc::core {
namespace {

using registry::Attribute;
using registry::Form;
using registry::Type;

bool has_default(const Attribute& attribute) {
  return attribute.default_number.kind != QC_ARG_NONE || !attribute.default_word.empty();
}

class Settler {
 public:
  Settler(const registry::Index& index, const qc_plan_request& request, Settings& settings)
      : index_(index),
        request_(request),
        op_(*settings.operation),
        out_(settings),
        sizes_(settings.sizes),
        arguments_(op_, request.args, request.arg_count) {}

  void settle() {
    for (const Parameter& parameter : op_.parameters)
      out_.values.push_back({parameter.name.c_str(), QC_ARG_NONE, {}});
    out_.formats.resize(op_.parameters.size());
    sizes_.present = arguments_.given();
    read_attributes();
    read_dimensions();
    settle_dtypes();
    settle_device();
    check_rules();
    check_complete();
    check_sizes();
    prepare_for_runs();
  }

 private:
  [[nodiscard]] const Attribute& attribute(size_t slot) const { return op_.parameters[slot].attribute; }
  [[nodiscard]] bool has_value(size_t slot) const { return out_.values[slot].kind != QC_ARG_NONE; }

  void set_number(size_t slot, const qc_arg& arg) {
    out_.values[slot] = read_number(op_.parameters[slot], arg);
    if (out_.values[slot].kind == QC_ARG_INT) sizes_.set(slot, arg.value.integer);
    sizes_.present |= bit(slot);
  }

  void set_word(size_t slot, const std::string& word) {
    const registry::Symbol& symbol = op_.scope[slot];
    const Type type = attribute(slot).type;
    const auto found = std::ranges::find_if(symbol.words, [&](const std::string& own) {
      return type == Type::format ? equal_ignoring_case(own, word) : own == word;
    });
    sizes_.present |= bit(slot);
    if (found == symbol.words.end()) {
      if (type == Type::format) return set_format(slot, word);
      fail(type == Type::dtype ? QC_UNSUPPORTED_DTYPE : QC_INVALID_ARGUMENT, symbol.name, " is ", quote(word),
           ", but must be ", join(symbol.words, " or "));
    }
    sizes_.set(slot, type == Type::dtype ? registry::dtype_named(word) : found - symbol.words.begin());
    out_.values[slot] = qc_arg_string(symbol.name.c_str(), found->c_str());
  }

  void set_format(size_t slot, const std::string& name) {
    out_.formats[slot].declared = index_.format(name, op_.scope[slot].words);
    const registry::Format& format = *out_.formats[slot].declared.thing;
    sizes_.set(slot, -1);
    size_t field = attribute(slot).block_slots;
    for (const int64_t value : {format.block_length, format.block_bytes, format.block_rows})
      sizes_.set(field++, value);
    out_.values[slot] = qc_arg_string(out_.values[slot].name, format.name.c_str());
  }

  // Shapes may depend on attributes, so these come first. Only dtypes wait, to be read from tensors.
  void read_attributes() {
    for_each_slot(arguments_.given() & op_.attributes & ~arguments_.tensors(), [&](size_t slot) {
      const qc_arg& arg = arguments_[slot];
      arg.kind == QC_ARG_STRING ? set_word(slot, arg.value.string) : set_number(slot, arg);
    });
    for_each_slot(arguments_.given() & op_.weights, [&](size_t slot) {
      const size_t format_slot = op_.parameters[slot].format_slot;
      const char* name = arguments_[slot].value.weights->format;
      if (!has_value(format_slot)) set_word(format_slot, name);
      const qc_arg& format = out_.values[format_slot];
      if (!equal_ignoring_case(name, format.value.string)) {
        fail(QC_UNSUPPORTED_FORMAT, op_.parameters[slot].name, " is in the format ", quote(name), ", but ",
             format.name, " is ", format.value.string);
      }
    });
    for_each_slot(op_.attributes, [&](size_t slot) {
      const Attribute& declared = attribute(slot);
      if (has_value(slot) || !has_default(declared) || declared.type == Type::dtype) return;
      declared.default_word.empty() ? set_number(slot, declared.default_number)
                                    : set_word(slot, declared.default_word);
    });
  }

  // An optional tensor that is not here is most likely absent from the runs too, but need not be.
  void bind_stand_ins() {
    Bindings likely = sizes_;
    likely.absent = ~likely.present;
    try {
      bind_shapes(op_, arguments_, likely, 0);
      sizes_ = likely;
    } catch (const Error&) {
      bind_shapes(op_, arguments_, sizes_, 0);
    }
  }

  // A bound given by name may be larger than the tensors that stand in for the rest.
  void read_dimensions() {
    const Mask named = arguments_.given() & op_.dims;
    for_each_slot(named & ~op_.bounded,
                  [&](size_t slot) { sizes_.set(slot, arguments_[slot].value.integer); });
    bind_stand_ins();
    for_each_slot(named & op_.bounded, [&](size_t slot) {
      const int64_t bound = arguments_[slot].value.integer;
      if (holds(sizes_.known, slot) && sizes_.values[slot] > bound) {
        fail(QC_INVALID_SHAPE, op_.scope[slot].name, " is ", sizes_.values[slot],
             " in the tensors, above its bound ", bound);
      }
      sizes_.set(slot, bound);
    });
    for_each_slot(op_.dims & op_.planned & sizes_.known, [&](size_t slot) {
      out_.values[slot] = qc_arg_int(out_.values[slot].name, sizes_.values[slot]);
    });
  }

  void settle_dtypes() {
    for_each_slot(op_.attributes, [&](size_t slot) {
      const Attribute& declared = attribute(slot);
      if (declared.type != Type::dtype || has_value(slot)) return;
      const size_t source = holds(sizes_.known, slot) ? slot : declared.default_slot.value_or(slot);
      if (holds(sizes_.known, source)) {
        set_word(slot, registry::dtype_info(sizes_.values[source]).name);
      } else if (has_default(declared) && !declared.default_slot) {
        set_word(slot, declared.default_word);
      }
    });
  }

  void settle_device() {
    qc_device& device = out_.device = request_.device;
    if (device.type == 0 && request_.assume_arch != 0) device = {QC_CUDA, 0};
    if (device.type == 0) {
      const char* first = nullptr;
      for_each_slot(arguments_.tensors() | (arguments_.given() & op_.weights), [&](size_t slot) {
        const qc_arg& arg = arguments_[slot];
        const qc_device where =
            arg.kind == QC_ARG_TENSOR ? arg.value.tensor->device : arg.value.weights->device;
        if (first != nullptr && !same_device(where, device)) {
          fail(QC_INVALID_ARGUMENT, first, " is on ", show_device(device), ", but ", arg.name, " is on ",
               show_device(where));
        }
        first = arg.name;
        device = where;
      });
      if (first == nullptr) fail(QC_INVALID_ARGUMENT, "the request names no device and has no tensor");
    }
    if (!same_device(device, {QC_CPU, 0}) && (device.type != QC_CUDA || device.ordinal < 0)) {
      fail(QC_INVALID_ARGUMENT, "the device is ", show_device(device),
           ", but must be cpu (ordinal 0) or a CUDA device");
    }
  }

  // A dimension that only some forms or optional tensors use may stay unplanned, and runs do without it.
  void check_complete() {
    Mask missing = 0;
    for_each_slot(op_.attributes & op_.planned & ~sizes_.present, [&](size_t slot) {
      if (!op_.parameters[slot].optional) missing |= bit(slot);
    });
    const Mask unknown = op_.dims & op_.planned & ~sizes_.known;
    out_.unshaped = op_.dims;
    for (size_t slot = 0; slot < op_.parameters.size(); ++slot) {
      std::optional<Mask> least;
      for (const Form& form : op_.parameters[slot].forms) {
        out_.unshaped &= ~values_needed(form);
        const Mask lacking = values_needed(form) & unknown;
        if (is_ruled_out(form, sizes_)) continue;
        if (!least || std::popcount(lacking) < std::popcount(*least)) least = lacking;
      }
      if (!op_.parameters[slot].optional && !holds(op_.attributes, slot)) missing |= least.value_or(0);
    }
    missing |= unknown & out_.unshaped;
    if (missing != 0) {
      fail(QC_INVALID_ARGUMENT, "planning needs ", join(op_.names_of(missing)),
           "; pass each by name, or pass the tensors that imply it");
    }
  }

  // Only those that no run can change.
  void check_rules() {
    sizes_.absent = op_.attributes & op_.planned & ~sizes_.present;
    Bindings certain = sizes_;
    certain.known &= op_.planned & ~op_.bounded;
    certain.present &= op_.planned;
    for (const registry::Rule& rule : op_.rules) {
      if (!check_rule(op_, rule, certain)) out_.open_rules.push_back(&rule);
    }
  }

  // So that a kernel's arithmetic on the planned sizes cannot overflow.
  void check_sizes() {
    Bindings exact = sizes_;
    exact.known &= ~op_.bounded;
    for_each_slot(op_.tensors | op_.weights, [&](size_t slot) {
      const Parameter& parameter = op_.parameters[slot];
      qc_tensor shape{};
      if (parameter.optional && !holds(arguments_.given(), slot)) return;
      evaluate_shape(op_, slot, sizes_, shape);
      const registry::Format* format =
          holds(op_.weights, slot) ? out_.formats[parameter.format_slot].declared.thing : nullptr;
      if (format == nullptr) return;
      const auto axis = parameter.forms[0].shape.rbegin();  // an unknown extent reads as 0, which passes
      check_whole_blocks(*format, parameter.name.c_str(), axis[1].evaluate(exact).value,
                         axis[0].evaluate(exact).value);
    });
  }

  void prepare_for_runs() {
    out_.start = sizes_;
    out_.start.known &= ~op_.dims | (op_.planned & ~op_.bounded);
    out_.start.present = 0;
    for_each_slot(op_.attributes | op_.weights | op_.tensors, [&](size_t slot) {
      const bool optional = op_.parameters[slot].optional;
      if (has_value(slot)) out_.start.present |= bit(slot);
      if (!has_value(slot) && !optional) out_.required |= bit(slot);
      if (optional && holds(arguments_.given(), slot)) out_.unusual |= bit(slot);
      if (has_value(slot) && is_unusual(out_, slot, out_.values[slot])) out_.unusual |= bit(slot);
    });
    out_.unusual |= arguments_.tensors() & op_.attributes;
    out_.unplanned = op_.planned & ~sizes_.known & ~out_.start.present;
  }

  const registry::Index& index_;
  const qc_plan_request& request_;
  const Operation& op_;
  Settings& out_;
  Bindings& sizes_;
  const Arguments arguments_;
};

}  // namespace

void settle(const registry::Index& index, const qc_plan_request& request, Settings& settings) {
  Settler(index, request, settings).settle();
}

bool is_unusual(const Settings& settings, size_t slot, const qc_arg& value) {
  const Parameter& parameter = settings.operation->parameters[slot];
  const Attribute& attribute = parameter.attribute;
  if (value.kind == QC_ARG_TENSOR || parameter.optional) return true;
  if (!has_default(attribute)) return false;  // It has been there since the operation was declared.
  if (attribute.default_slot) return !same_value(value, settings.values[*attribute.default_slot]);
  if (value.kind == QC_ARG_STRING) return !equal_ignoring_case(value.value.string, attribute.default_word);
  return !same_value(value, attribute.default_number);
}

}  // namespace qc::core
