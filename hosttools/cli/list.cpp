#include <iostream>
#include <set>

#include "cli/backend.hpp"
#include "cli/catalog.hpp"
#include "cli/command.hpp"
#include "cli/table.hpp"
#include "model/data.hpp"

namespace qc::cli {
namespace {

qc_subject listed_subject(const std::string& word) {
  if (word == "plugins") return QC_PLUGIN;
  if (word == "formats") return QC_FORMAT;
  if (word == "ops" || word == "operations") return QC_OPERATION;
  throw UsageError(unknown_name("list", word, {"plugins", "formats", "ops"}));
}

// Whether the entry is, declares or is served with the format or operation `name`. An operation's list of
// `served_formats` also has those that a kernel for every format serves.
bool involves(const Json& entry, qc_subject subject, qc_subject other, const std::string& name,
              const std::set<std::string>& served_formats) {
  if (subject == other) return field(entry, "name") == name;
  if (subject == QC_FORMAT) return served_formats.contains(field(entry, "name"));
  const char* declared = other == QC_FORMAT ? "formats" : "operations";
  return contains(words_of(member(entry, declared)), name) ||
         contains(distinct(member(entry, "kernels"), subject_name(other)), name);
}

Json filtered_entries(const Catalog& catalog, qc_subject subject, const Arguments& arguments) {
  Json entries = catalog.all(subject);
  auto& list = entries.get_ref<Json::array_t&>();
  if (subject == QC_FORMAT) {
    for (Json& format : list) {
      format["family"] = field(catalog.get(QC_PLUGIN, field(format, "plugin")), "family");
      const auto& measured =
          model::member_of(model::model_data("measured").at("formats"), field(format, "name").c_str());
      for (const char* key : {"error", "microseconds"}) format[key] = model::member_of(measured, key);
    }
  }
  for (const qc_subject other : {QC_FORMAT, QC_OPERATION}) {
    const auto given = arguments.text(other == QC_FORMAT ? "format" : "op");
    if (!given) continue;
    const Json wanted = catalog.get(other, *given);
    const std::string name = field(wanted, "name");
    const std::vector<std::string> listed = words_of(member(wanted, "formats"));
    const std::set<std::string> formats(listed.begin(), listed.end());
    std::erase_if(list, [&](const Json& entry) { return !involves(entry, subject, other, name, formats); });
  }
  if (const auto family = arguments.text("family")) {
    std::vector<std::string> families = distinct(catalog.all(QC_PLUGIN), "family");
    for (const std::string& name : distinct(catalog.all(QC_OPERATION), "family")) families.push_back(name);
    for (const char* name : kContractFamilies) families.emplace_back(name);
    if (!contains(families, *family)) catalog.fail_unknown("family", *family, families);
    std::erase_if(list, [&](const Json& entry) { return field(entry, "family") != *family; });
  }
  return entries;
}

// The least first, and those that were not measured last.
void sort_formats(Json& formats, const std::string& by) {
  const std::map<std::string, const char*> keys{
      {"name", "name"}, {"bits", "bits_per_weight"}, {"error", "error"}, {"speed", "microseconds"}};
  if (!keys.contains(by)) throw UsageError(unknown_name("order", by, {"name", "bits", "error", "speed"}));
  std::ranges::stable_sort(formats.get_ref<Json::array_t&>(),
                           [key = keys.at(by)](const Json& a, const Json& b) {
                             return !a.at(key).is_null() && (b.at(key).is_null() || a.at(key) < b.at(key));
                           });
}

std::string figure(const Json& number, double factor, int decimals, const char* unit = "") {
  return number.is_null() ? "-" : fixed(factor * number.get<double>(), decimals) + unit;
}

Table entry_table(qc_subject subject, const Json& entries) {
  Table table(subject == QC_FORMAT ? std::vector<std::string>{"NAME", ">BITS", ">ERROR", ">US", ">BLOCK",
                                                              ">BYTES", "DEVICES", "DESCRIPTION"}
                                   : std::vector<std::string>{"NAME", "FAMILY", "DEVICES", "DESCRIPTION"});
  for (const Json& entry : entries) {
    const std::string devices = join(distinct(member(entry, "kernels"), "device"));
    if (subject == QC_FORMAT) {
      table.add({field(entry, "name"), fixed(entry.at("bits_per_weight").get<double>(), 2),
                 figure(entry.at("error"), 100, 1, "%"), figure(entry.at("microseconds"), 1, 1),
                 field(entry, "block_length"), field(entry, "block_bytes"), devices,
                 field(entry, "description")});
    } else {
      const std::string aliases = field(entry, "aliases");
      table.add({field(entry, "name") + (aliases.empty() ? "" : " (" + aliases + ")"), field(entry, "family"),
                 devices.empty() ? "-" : devices, field(entry, "description")});
    }
  }
  return table;
}

int list_entries(const Arguments& arguments) {
  const qc_subject subject = listed_subject(arguments.operands()[0]);
  const Catalog catalog;
  if (arguments.has("sort") && subject != QC_FORMAT) throw UsageError("only formats can be sorted");
  Json entries = filtered_entries(catalog, subject, arguments);
  if (const auto by = arguments.text("sort")) sort_formats(entries, *by);
  if (arguments.has("json")) {
    print_json(entries);
  } else {
    std::cout << entry_table(subject, entries).text();
    if (subject == QC_FORMAT) {
      std::cout << "\nERROR is the relative RMS error on normal weights. US is the microseconds of a matmul "
                   "for one token, on an "
                << model::text_of(model::model_data("measured"), "device") << ".\n";
    }
  }
  if (const std::string notice = catalog.rejection_notice(); !notice.empty())
    std::cerr << "note: " << notice << '\n';
  return kSuccess;
}

}  // namespace

Command list_command() {
  return {.name = "list",
          .summary = "List the plugins, formats or operations, loading no plugin code",
          .usage = "plugins|formats|ops [OPTIONS]",
          .operands = {"plugins|formats|ops"},
          .options = {{"family", "FAMILY", "Only those of this family"},
                      {"format", "F", "Only those that serve this format"},
                      {"op", "OP", "Only those that serve this operation"},
                      {"sort", "KEY", "Formats by bits, error or speed"},
                      kJsonOption},
          .examples = {"quixi list formats --sort error", "quixi list ops --format q4_0",
                       "quixi list plugins --json"},
          .run = list_entries};
}

}  // namespace qc::cli
