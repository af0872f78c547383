#include "harness/suite.hpp"

#include <numeric>

namespace qc::harness {
namespace {

// The attribute by which a caller forces one of a kernel's code paths. Its first value forces none.
constexpr const char* variant_attribute = "variant";
// It changes the precision of the operands, so only cases of their own set it. Its first value is the usual.
constexpr const char* operands_attribute = "activations";

bool is_own_format(const Declaration& declaration, const std::string& format) {
  return std::count(declaration.own_formats.begin(), declaration.own_formats.end(), format) != 0;
}

class CaseMaker {
 public:
  CaseMaker(const Registry& registry, const Declaration& declaration, const std::string& format,
            Names partners)
      : declaration_(declaration), format_(format), other_format_(format) {
    if (declaration.format_attributes.size() > 1) {
      if (partners.empty()) partners = registry.list(QC_FORMAT);
      other_format_ =
          partners[(std::ranges::find(partners, format) - partners.begin() + 1) % partners.size()];
    }
    if (format.empty() || is_own_format(declaration, format)) return;
    for (const std::string& name : {format_, other_format_}) {
      const host::FormatInfo info = host::format_info(registry, name);
      block_rows_ = std::lcm(block_rows_, info.block_rows);
      block_length_ = std::lcm(block_length_, info.block_length);
    }
  }

  [[nodiscard]] std::vector<Numbers> sizes(Effort effort) const {
    return sizes_for(declaration_, effort, block_rows_, block_length_);
  }

  // Every third turn is plain, since that is the path most calls take. The next has every extra, and the
  // one after it some.
  Case make(const Numbers& sizes, size_t dtype, Layout layout, size_t turn) {
    turn_ = turn % 3;
    Case call;
    call.operation = declaration_.name;
    call.layout = layout;
    call.numbers = sizes;
    for (const Dimension& dim : declaration_.dims) call.dims.insert(call.numbers.extract(dim.name));
    for (const std::string& flag : declaration_.flags) {
      if (wanted()) call.numbers[flag] = 1;
    }
    for (const std::string& name : declaration_.required_reals) call.reals[name] = any_real;
    choose_words(dtype, call);
    choose_parameters(call);
    for (int draw = 0; draw < most_draws && breaks_a_rule(declaration_, call); ++draw) {
      draw_extras(call);
      if (draw >= most_draws / 2) draw_choices(call);
    }
    return call;
  }

  // The same with each other kind of operands, and with dtypes that differ among themselves.
  std::vector<Case> make_mixed(const Numbers& sizes, Layout layout, size_t turn) {
    std::vector<Case> cases;
    const auto operands = std::ranges::find(declaration_.choices, operands_attribute, &Choice::name);
    for (size_t i = 1; operands != declaration_.choices.end() && i < operands->values.size(); ++i) {
      const bool is_int8 = operands->values[i] == "int8";
      if (is_int8 && layout == Layout::canonical) continue;
      Case& call = cases.emplace_back(make(sizes, 0, layout, turn));
      call.words[operands_attribute] = operands->values[i];
      draw_dtypes(call);
      // The widest x has paths of its own.
      if (turn % 4 != 3 && !is_int8) call.words["dtype"] = "f32";
    }
    if (cases.empty() && std::ranges::count(declaration_.choices, true, &Choice::is_dtype) > 1) {
      Case& call = cases.emplace_back(make(sizes, 0, layout, turn));
      draw_dtypes(call);
      for (int draw = 0; draw < most_draws && breaks_a_rule(declaration_, call); ++draw) draw_dtypes(call);
    }
    return cases;
  }

 private:
  static bool has_own_cases(const Choice& choice) {
    return choice.name == variant_attribute || choice.name == operands_attribute;
  }

  // After this many the case stays as it is, and the core names the rule that it breaks.
  static constexpr int most_draws = 4096;
  static constexpr double any_real = 0.0625;

  void draw_extras(Case& call) {
    for (const std::string& flag : declaration_.flags) call.numbers[flag] = random_.below(2);
    call.optionals.clear();
    for (const Parameter& parameter : declaration_.parameters) {
      if (!parameter.optional) continue;
      const bool is_given = random_.below(2) == 0;
      if (is_given) call.optionals.insert(parameter.name);
      // Optional weights may have a format attribute of their own, which comes and goes with them.
      if (!parameter.is_weights || parameter.format_attribute == declaration_.format_attributes.front())
        continue;
      if (is_given) call.words.emplace(parameter.format_attribute, format_);
      if (!is_given) call.words.erase(parameter.format_attribute);
    }
  }

  void draw_dtypes(Case& call) {
    for (const Choice& choice : declaration_.choices) {
      if (choice.is_dtype) call.words[choice.name] = choice.values[random_.below(std::ssize(choice.values))];
    }
  }

  // For sizes that some choice does not take.
  void draw_choices(Case& call) {
    for (const Choice& choice : declaration_.choices) {
      if (!choice.is_dtype && !has_own_cases(choice))
        call.words[choice.name] = choice.values[random_.below(std::ssize(choice.values))];
    }
  }

  bool wanted() { return turn_ == 1 || (turn_ == 2 && random_.below(2) == 0); }

  void choose_words(size_t dtype, Case& call) {
    for (const Choice& choice : declaration_.choices) {
      if (choice.name == variant_attribute) continue;
      const size_t count = choice.values.size();
      size_t index = choice.is_dtype ? dtype % count : 0;
      if (!choice.is_dtype && !has_own_cases(choice) && count > 1 && wanted())
        index = 1 + times_chosen_[choice.name]++ % (count - 1);
      call.words[choice.name] = choice.values[index];
    }
  }

  void choose_parameters(Case& call) {
    if (!format_.empty()) call.words[declaration_.format_attributes.front()] = format_;
    // Optional weights and outputs come together, since one is usually there for the other.
    const bool more_results = wanted();
    for (const Parameter& parameter : declaration_.parameters) {
      if (parameter.optional) {
        if (!(parameter.is_weights || parameter.access != Access::in ? more_results : wanted())) continue;
        call.optionals.insert(parameter.name);
      }
      if (!parameter.is_weights || call.words.contains(parameter.format_attribute)) continue;
      call.words[parameter.format_attribute] = turn_ == 2 && wanted() ? other_format_ : format_;
    }
  }

  const Declaration& declaration_;
  std::string format_;
  std::string other_format_;  // for operations that may mix formats
  int64_t block_rows_ = 1;
  int64_t block_length_ = 1;
  size_t turn_ = 0;
  host::Random random_{0};
  std::map<std::string, size_t> times_chosen_;
};

class Suite {
 public:
  Suite(const Registry& registry, const std::string& operation, Device device, Effort effort, Scope scope)
      : registry_(registry),
        declaration_(read_declaration(registry, operation)),
        tunings_(tunings(declaration_)),
        device_(device),
        effort_(effort),
        scope_(std::move(scope)),
        harness_(registry, effort == Effort::smoke) {}

  Report run() {
    if (declaration_.format_attributes.empty()) {
      verify_format("", 0);
      return report_;
    }
    size_t turn = 0;
    for (const std::string& format : registry_.list(QC_FORMAT)) {
      if (scope_.formats.empty() || scope_.formats.contains(format)) verify_format(format, turn);
      ++turn;
    }
    for (const std::string& format : declaration_.own_formats) verify_format(format, turn++);
    return report_;
  }

 private:
  // Variants are the GPU's paths for prepared weights. To save time a case takes every second one; the
  // next dtype at its size, and the same case in the next format, take the others.
  [[nodiscard]] std::vector<Target> targets(const std::vector<Kernel>& kernels, const Case& call,
                                            size_t turn) const {
    const bool has_variants =
        device_.type != QC_CPU && call.layout == Layout::prepared && tunings_.size() > 1;
    std::vector<Target> chosen;
    for (size_t i = 0; i < (has_variants ? tunings_.size() : 1); ++i) {
      if (has_variants && (turn + i) % 2 != 0) continue;
      if (has_variants && scope_.skipped_variants.contains(tunings_[i].at(variant_attribute))) continue;
      for (const Kernel& kernel : kernels) chosen.push_back({device_, kernel.name, tunings_[i]});
    }
    return chosen;
  }

  void verify_format(const std::string& format, size_t turn) {
    std::vector<Kernel> kernels = kernels_for(registry_, declaration_, format, device_);
    std::erase_if(kernels, [&](const Kernel& kernel) {
      return !scope_.plugin.empty() && !kernel.name.starts_with(scope_.plugin + '/');
    });
    if (kernels.empty()) return;
    reached_.clear();
    // The registered formats are many, and share the code that meets bad data.
    const bool is_brief = scope_.has_bad_data && !format.empty() && !is_own_format(declaration_, format);
    for (Case call : standard_cases(registry_, declaration_, format, is_brief ? Effort::smoke : effort_,
                                    {scope_.formats.begin(), scope_.formats.end()})) {
      call.has_bad_data = scope_.has_bad_data;
      verify_case(call, targets(kernels, call, turn));
      if (call.layout == Layout::prepared) ++turn;
    }
    for (const Kernel& kernel : kernels) {
      if (!reached_.contains(kernel.name)) report_.unreached.push_back(kernel.name + ' ' + format);
    }
  }

  void verify_case(const Case& call, const std::vector<Target>& targets) {
    if (targets.empty()) return;
    const auto announce = [&](const Target& target) {
      if (scope_.begin_case) scope_.begin_case(describe(call, target));
    };
    announce({cpu, "", {}});  // The reference runs first, and may be what crashes.
    const std::vector<Outcome> outcomes = harness_.verify(call, targets, announce);
    bool served = false;
    for (size_t i = 0; i < targets.size(); ++i) {
      served = served || outcomes[i].verdict != Verdict::unsupported;
      if (outcomes[i].verdict == Verdict::unsupported) {
        ++report_.unsupported;
      } else if (outcomes[i].verdict == Verdict::failed) {
        report_.failures.push_back(describe(call, targets[i]) + ": " + outcomes[i].findings.front());
      } else {
        ++report_.passed;
        if (!outcomes[i].is_own_reference) ++report_.compared;
        reached_.insert(targets[i].kernel);
        for (const auto& [name, value] : targets[i].tuning) ++report_.passed_by_variant[value];
      }
    }
    // A forced variant may refuse, but a caller who forces nothing must be served.
    if (!served && targets[0].tuning == tunings_[0]) {
      report_.failures.push_back(describe(call, targets[0]) + ": refused: " + outcomes[0].findings.front());
    }
  }

  const Registry& registry_;
  Declaration declaration_;
  std::vector<Words> tunings_;
  Device device_;
  Effort effort_;
  Scope scope_;
  Harness harness_;
  std::set<std::string> reached_;
  Report report_;
};

}  // namespace

std::vector<Words> tunings(const Declaration& declaration) {
  std::vector<Words> all;
  for (const Choice& choice : declaration.choices) {
    if (choice.name != variant_attribute) continue;
    for (const std::string& value : choice.values) all.push_back({{choice.name, value}});
  }
  if (all.empty()) all.emplace_back();
  return all;
}

std::vector<Case> standard_cases(const Registry& registry, const Declaration& declaration,
                                 const std::string& format, Effort effort, const Names& partners) {
  const bool either_layout =
      !is_own_format(declaration, format) &&
      std::any_of(declaration.parameters.begin(), declaration.parameters.end(),
                  [](const Parameter& parameter) { return parameter.is_weights && !parameter.layout; });
  size_t dtypes = 1;
  for (const Choice& choice : declaration.choices) {
    if (choice.is_dtype) dtypes = std::max(dtypes, choice.values.size());
  }

  CaseMaker maker(registry, declaration, format, partners);
  const std::vector<Numbers> sizes = maker.sizes(effort);
  std::vector<Case> cases;
  for (size_t row = 0; row < sizes.size(); ++row) {
    // Prepared weights take every dtype at every size. Canonical ones take turns, except at the first.
    for (size_t dtype = 0; dtype < dtypes; ++dtype) {
      cases.push_back(maker.make(sizes[row], dtype, Layout::prepared, row + dtype));
      if (either_layout && (row == 0 || row % dtypes == dtype)) {
        cases.push_back(maker.make(sizes[row], dtype, Layout::canonical, row / dtypes + dtype + 1));
      }
    }
  }
  for (size_t row = 0; row < sizes.size(); ++row)
    std::ranges::move(maker.make_mixed(sizes[row], Layout::prepared, row), std::back_inserter(cases));
  if (either_layout)
    std::ranges::move(maker.make_mixed(sizes.at(0), Layout::canonical, 1), std::back_inserter(cases));
  return cases;
}

Report verify_operation(const Registry& registry, const std::string& operation, Device device, Effort effort,
                        const Scope& scope) {
  return Suite(registry, operation, device, effort, scope).run();
}

}  // namespace qc::harness
