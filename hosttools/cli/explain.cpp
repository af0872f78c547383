#include <charconv>
#include <iostream>

#include "cli/device.hpp"
#include "cli/table.hpp"
#include "model/data.hpp"

namespace qc::cli {
namespace {

using Settings = std::map<std::string, std::string>;

const Json* find_named(const Json& items, const std::string& name) {
  for (const Json& item : items) {
    if (field(item, "name") == name) return &item;
  }
  return nullptr;
}

// Takes sm90, sm_90a or 90.
// By part of a name, without spaces. The first that matches wins.
constexpr std::pair<const char*, int32_t> kGpuNames[] = {
    {"*ada*", 89},         {"*rtxpro*", 120},     {"*rtx50[5-9]0*", 120},
    {"*rtx40[5-9]0*", 89}, {"*rtx30[5-9]0*", 86}, {"*b[12]00*", 100},
    {"*h[128]00*", 90},    {"h20", 90},           {"*rtxa[2456]?00*", 86},
    {"*a[18]00*", 80},     {"a30", 80},           {"a10", 86},
    {"a10g", 86},          {"a40", 86},           {"l4", 89},
    {"l40*", 89},          {"l20", 89},           {"50[5-9]0*", 120},
    {"40[5-9]0*", 89},     {"30[5-9]0*", 86},     {"a[2456]?00", 86}};

int32_t parse_arch(const std::string& text) {
  std::string digits = lowercase(text);
  std::erase_if(digits, [](char letter) { return letter == ' ' || letter == '-'; });
  if (digits.starts_with("nvidia")) digits.erase(0, std::string_view("nvidia").size());
  for (const auto& [pattern, arch] : kGpuNames) {
    if (model::matches(pattern, digits)) return arch;
  }
  for (const std::string_view prefix : {"sm", "_"}) {
    if (digits.starts_with(prefix)) digits.erase(0, prefix.size());
  }
  if (digits.ends_with('a')) digits.pop_back();
  if (digits.size() < 2 || digits.size() > 3 || digits[0] == '0' ||
      digits.find_first_not_of("0123456789") != std::string::npos) {
    throw UsageError("--arch takes a name such as sm80, sm90, H100 or RTX4090, not " + quote(text));
  }
  return std::stoi(digits);
}

Settings given_settings(const Arguments& arguments) {
  Settings settings;
  for (const auto& [option, name] :
       {std::pair{"format", "format"}, {"dtype", "dtype"}, {"tokens", "M"}, {"rows", "N"}, {"cols", "K"}}) {
    if (const auto value = arguments.text(option)) settings[name] = *value;
  }
  for (const std::string& assignment : arguments.all("set")) {
    const size_t equals = assignment.find('=');
    if (equals == std::string::npos) throw UsageError("--set takes NAME=VALUE, not " + quote(assignment));
    if (!settings.emplace(assignment.substr(0, equals), assignment.substr(equals + 1)).second) {
      throw UsageError(quote(assignment.substr(0, equals)) + " is set more than once");
    }
  }
  return settings;
}

// Supplies one token and f16, which is what people mostly ask about, and names whatever else is missing.
void complete_settings(const Json& operation, Settings& settings) {
  std::vector<std::string> missing;
  for (const Json& dim : member(operation, "dims")) {
    const std::string name = field(dim, "name");
    if (field(dim, "kind") == "free" || settings.contains(name)) continue;
    if (name == "M") {
      settings[name] = "1";
    } else {
      missing.push_back(name == "N" || name == "K" ? "-" + lowercase(name) + " " + name
                                                   : "--set " + name + "=SIZE");
    }
  }
  for (const Json& attribute : member(operation, "attributes")) {
    const std::string name = field(attribute, "name");
    const bool needed = member(attribute, "default").is_null() && member(attribute, "optional") != true &&
                        field(attribute, "at") != "run";
    if (!needed || settings.contains(name)) continue;
    if (name == "dtype" && contains(words_of(member(attribute, "values")), "f16")) {
      settings[name] = "f16";
    } else {
      missing.push_back(name == "format" ? "--format F" : "--set " + name + "=VALUE");
    }
  }
  if (!missing.empty()) throw UsageError(field(operation, "name") + " needs " + join(missing));
}

// The result borrows `name` and `value`.
Arg typed_argument(const Catalog& catalog, const Json& operation, const std::string& name,
                   std::string& value) {
  if (find_named(member(operation, "dims"), name) != nullptr)
    return {name.c_str(), parse_integer(value, name, 0)};
  const Json* attribute = find_named(member(operation, "attributes"), name);
  if (attribute == nullptr) {
    std::vector<std::string> known = distinct(member(operation, "dims"), "name");
    for (const std::string& other : distinct(member(operation, "attributes"), "name")) known.push_back(other);
    throw UsageError(field(operation, "name") + ": " + unknown_name("dimension or attribute", name, known));
  }
  const std::string type = field(*attribute, "type");
  if (type == "int") return {name.c_str(), parse_integer(value, name)};
  if (type == "float") {
    double number = 0;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
    if (error != std::errc() || end != value.data() + value.size()) {
      throw UsageError(name + " takes a number, not " + quote(value));
    }
    return {name.c_str(), number};
  }
  const std::vector<std::string> choices = type == "bool"
                                               ? std::vector<std::string>{"true", "false", "1", "0"}
                                               : words_of(member(*attribute, "values"));
  if (type == "format") {
    // Its choices are words that it takes beside the registered formats.
    if (!contains(choices, value)) value = field(catalog.get(QC_FORMAT, value), "name");
    return {name.c_str(), value};
  }
  if (!choices.empty() && !contains(choices, value)) throw UsageError(unknown_name(name, value, choices));
  if (type == "bool") return {name.c_str(), value == "true" || value == "1"};
  return {name.c_str(), value};
}

void print_plan(const Json& plan, const std::string& device) {
  std::vector<std::string> values;
  for (const auto& [name, value] : member(plan, "values").items()) {
    values.push_back(name + "=" + field(member(plan, "values"), name.c_str()));
  }
  Table facts;
  facts.add({"operation", field(plan, "operation") + " " + join(values, " ")});
  facts.add({"device", device});
  facts.add({"kernel", field(plan, "plugin") + "/" + field(plan, "kernel")});
  for (const char* key : {"variant", "reason"}) {
    if (!field(plan, key).empty()) facts.add({key, field(plan, key)});
  }
  facts.add({"workspace", size_text(plan.at("workspace_bytes").get<uint64_t>())});
  std::cout << facts.text();

  Table candidates;
  for (const Json& candidate : member(plan, "candidates")) {
    candidates.add({field(candidate, "plugin") + "/" + field(candidate, "kernel"),
                    member(candidate, "chosen") == true ? "chosen" : "passed over",
                    field(candidate, "reason")});
  }
  print_section("Candidates", candidates);
}

int explain_plan(const Arguments& arguments) {
  const auto arch = arguments.text("arch");
  if (arch && lowercase(arguments.text("device").value_or("cuda")) != "cuda") {
    throw UsageError("--arch plans for a GPU that need not be here; leave out --device");
  }
  const auto kernel = arguments.text("kernel");
  const PlanOptions options{kernel ? kernel->c_str() : nullptr, arch ? parse_arch(*arch) : 0};

  const Catalog catalog;
  const Json operation = catalog.get(QC_OPERATION, arguments.operands()[0]);
  Settings settings = given_settings(arguments);
  complete_settings(operation, settings);
  std::vector<Arg> args;
  for (auto& [name, value] : settings) args.push_back(typed_argument(catalog, operation, name, value));

  const Placement placement =
      arch ? Placement{cuda(), "assumed", options.assume_arch, ""} : choose_device(catalog, arguments);
  const Plan plan =
      catalog.registry().plan(field(operation, "name").c_str(), placement.device, args, options);
  Json described = Json::parse(plan.describe());
  if (!placement.why_cpu.empty()) described["why_cpu"] = placement.why_cpu;
  if (arguments.has("json")) {
    print_json(described);
  } else {
    print_plan(described,
               arch ? "a typical sm" + std::to_string(options.assume_arch) + " GPU" : placement.text());
  }
  return kSuccess;
}

}  // namespace

Command explain_command() {
  return {.name = "explain",
          .summary = "Show which kernel would run, and why",
          .usage = "OP --format F -m M -n N -k K [OPTIONS]",
          .operands = {"OP"},
          .options = {{"format", "F", "The weights' format"},
                      {"tokens", "M", "Rows of the activations (default 1)", 'm'},
                      {"rows", "N", "Rows of the weights", 'n'},
                      {"cols", "K", "Columns of both", 'k'},
                      {"dtype", "DTYPE", "Of the activations (default: the operation's, else f16)"},
                      {"set", "NAME=VALUE",
                       "Any other dimension or attribute in `quixi info OP`; may be repeated", 0, true},
                      {"arch", "ARCH", "Plan for a GPU such as sm90 or RTX4090, which need not be here"},
                      {"kernel", "NAME", "Ask for this kernel"},
                      kDeviceOption,
                      kJsonOption},
          .examples = {"quixi explain qgemm --format q4_0 -m 1 -n 4096 -k 4096",
                       "quixi explain qgemm --format q6_K -m 16 -n 4096 -k 14336 --dtype bf16 --arch sm90",
                       "quixi explain qgemm --format q8_0 -n 512 -k 512 --set activation=gelu_tanh"},
          .run = explain_plan};
}

}  // namespace qc::cli
