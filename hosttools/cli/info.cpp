#include <iostream>

#include "cli/catalog.hpp"
#include "cli/command.hpp"
#include "cli/table.hpp"

namespace qc::cli {
namespace {

using Words = std::vector<std::string>;

// Prints the members that are set.
void print_facts(const Json& subject, std::initializer_list<const char*> keys) {
  Table table;
  for (const char* key : keys) {
    std::string label = key;
    std::replace(label.begin(), label.end(), '_', ' ');
    if (!field(subject, key).empty()) table.add({label, field(subject, key)});
  }
  std::cout << '\n' << table.text("  ");
}

// The members that are set, each after its label: "default 0; at least 0".
std::string remarks(const Json& subject,
                    std::initializer_list<std::pair<const char*, const char*>> labelled) {
  Words parts;
  for (const auto& [key, label] : labelled) {
    const Json& value = member(subject, key);
    if (std::string_view(key) == "optional") {
      if (value == true) parts.emplace_back(label);
    } else if (!field(subject, key).empty()) {
      parts.push_back(label + field(subject, key));
    }
  }
  return join(parts, "; ");
}

std::string form_text(const Json& form) {
  const std::string when = field(form, "when");
  return join(words_of(member(form, form.contains("dtype") ? "dtype" : "dtypes")), "|") + " [" +
         field(form, "shape") + "]" + (when.empty() ? "" : " when " + when);
}

std::string kernel_device(const Json& kernel) {
  if (field(kernel, "device") == "cpu") return "cpu";
  const Json& newest = member(kernel, "max_arch");
  return "cuda sm" + field(kernel, "min_arch") + (newest > 0 ? " to sm" + field(kernel, "max_arch") : "+");
}

void print_kernels(const Json& subject) {
  if (member(subject, "kernels").empty()) return;
  Table table({"OPERATION", "FORMAT", "DEVICE", "KERNEL", "STATUS", "NOTES"});
  for (const Json& kernel : member(subject, "kernels")) {
    table.add({field(kernel, "operation"),
               member(kernel, "format").is_null() ? "any" : field(kernel, "format"), kernel_device(kernel),
               field(kernel, "plugin") + "/" + field(kernel, "name"), field(kernel, "status"),
               remarks(kernel, {{"when", "when "}, {"description", ""}})});
  }
  print_section("Kernels", table);
}

void print_format(const Json& format) {
  print_facts(format, {"layout", "block_rows", "block_length", "block_bytes", "bits_per_weight", "gguf_type",
                       "group", "status", "plugin"});
  Table planes;
  for (const Json& plane : member(format, "planes")) {
    planes.add({field(plane, "name"), form_text(plane),
                remarks(plane, {{"optional", "optional"}, {"description", ""}})});
  }
  print_section("Planes", planes);
}

// "qgemm(w, x, bias?; format, activation=none) -> y"
std::string signature(const Json& operation) {
  Words inputs;
  Words attributes;
  Words outputs;
  const auto marked = [](const Json& item) {
    return field(item, "name") + (member(item, "optional") == true ? "?" : "");
  };
  for (const char* kind : {"weights", "tensors"}) {
    for (const Json& item : member(operation, kind)) {
      if (field(item, "access") != "out") inputs.push_back(marked(item));
      if (field(item, "access") != "in") outputs.push_back(marked(item));
    }
  }
  for (const Json& attribute : member(operation, "attributes")) {
    const std::string fallback = field(attribute, "default");
    attributes.push_back(fallback.empty() ? marked(attribute) : field(attribute, "name") + "=" + fallback);
  }
  return field(operation, "name") + "(" + join(inputs) + (attributes.empty() ? "" : "; " + join(attributes)) +
         ")" + (outputs.empty() ? "" : " -> " + join(outputs));
}

Table operand_table(const Json& operation) {
  Table table;
  for (const Json& weights : member(operation, "weights")) {
    table.add(
        {field(weights, "name"), field(weights, "access"),
         field(weights, "format") + " [" + field(weights, "shape") + "]",
         remarks(weights,
                 {{"optional", "optional"}, {"layout", "packed weights, layout "}, {"description", ""}})});
  }
  for (const Json& tensor : member(operation, "tensors")) {
    Words forms;
    for (const Json& form : member(tensor, "forms")) forms.push_back(form_text(form));
    table.add(
        {field(tensor, "name"), field(tensor, "access"), join(forms, ", or "),
         remarks(tensor,
                 {{"optional", "optional"}, {"may_alias", "may share memory with "}, {"description", ""}})});
  }
  return table;
}

Table attribute_table(const Json& operation) {
  Table table;
  for (const Json& attribute : member(operation, "attributes")) {
    const std::string values = join(words_of(member(attribute, "values")), "|");
    const Json& tensor = member(attribute, "tensor");
    table.add({field(attribute, "name"),
               (values.empty() ? field(attribute, "type") : values) +
                   (tensor.is_object() ? ", or " + form_text(tensor) : ""),
               field(attribute, "at") == "run" ? "each run" : "planned",
               remarks(attribute, {{"optional", "optional"},
                                   {"default", "default "},
                                   {"min", "at least "},
                                   {"max", "at most "},
                                   {"description", ""}})});
  }
  return table;
}

Table pair_table(const Json& items, const char* first, const char* second) {
  Table table;
  for (const Json& item : items) table.add({field(item, first), field(item, second)});
  return table;
}

void print_operation(const Json& operation) {
  std::cout << "\n  " << printable(signature(operation), 4096) << '\n';
  print_facts(operation, {"aliases", "family", "plugin", "devices", "formats"});
  print_section("Tensors", operand_table(operation));
  print_section("Attributes", attribute_table(operation));
  print_section("Dimensions", pair_table(member(operation, "dims"), "name", "kind"));
  print_section("Rules", pair_table(member(operation, "rules"), "check", "message"));
}

void print_subject(qc_subject subject, const Json& described) {
  const std::string description = printable(field(described, "description"), 4096);
  std::cout << field(described, "name") << " (" << subject_name(subject) << ")"
            << (description.empty() ? "" : ": ") << description << '\n';
  if (subject == QC_FORMAT) print_format(described);
  if (subject == QC_OPERATION) print_operation(described);
  if (subject == QC_PLUGIN) {
    print_facts(described,
                {"version", "family", "manifest", "library", "abi", "formats", "operations", "interfaces"});
  }
  print_kernels(described);
}

int show_info(const Arguments& arguments) {
  const Catalog catalog;
  const std::string& name = arguments.operands()[0];
  Words known;
  for (const qc_subject subject : {QC_FORMAT, QC_OPERATION, QC_PLUGIN}) {
    if (arguments.has("plugin") && subject != QC_PLUGIN) continue;
    auto described = catalog.find(subject, name);
    if (!described) {
      for (const std::string& other : catalog.names(subject)) known.push_back(other);
      continue;
    }
    (*described)["kind"] = subject_name(subject);
    if (arguments.has("json")) {
      print_json(*described);
    } else {
      print_subject(subject, *described);
    }
    return kSuccess;
  }
  catalog.fail_unknown(arguments.has("plugin") ? "plugin" : "format, operation or plugin", name, known);
}

}  // namespace

Command info_command() {
  return {.name = "info",
          .summary = "Describe a format, an operation or a plugin",
          .usage = "NAME [OPTIONS]",
          .operands = {"NAME"},
          .options = {{"plugin", nullptr, "The plugin of this name, even if a format or operation shares it"},
                      kJsonOption},
          .examples = {"quixi info q4_K", "quixi info qgemm", "quixi info --plugin q4_K"},
          .run = show_info};
}

}  // namespace qc::cli
