#include <iostream>
#include <set>

#include "cli/backend.hpp"
#include "cli/catalog.hpp"
#include "cli/command.hpp"
#include "cli/table.hpp"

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
    for (Json& format : list)
      format["family"] = field(catalog.get(QC_PLUGIN, field(format, "plugin")), "family");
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

Table entry_table(qc_subject subject, const Json& entries) {
  Table table(subject == QC_FORMAT
                  ? std::vector<std::string>{"NAME", ">BITS", ">BLOCK", ">BYTES", "DEVICES", "DESCRIPTION"}
                  : std::vector<std::string>{"NAME", "FAMILY", "DEVICES", "DESCRIPTION"});
  for (const Json& entry : entries) {
    const std::string devices = join(distinct(member(entry, "kernels"), "device"));
    if (subject == QC_FORMAT) {
      table.add({field(entry, "name"), fixed(entry.at("bits_per_weight").get<double>(), 2),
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
  const Json entries = filtered_entries(catalog, subject, arguments);
  if (arguments.has("json")) {
    print_json(entries);
  } else {
    std::cout << entry_table(subject, entries).text();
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
                      kJsonOption},
          .examples = {"quixi list formats", "quixi list ops --format q4_0", "quixi list plugins --json"},
          .run = list_entries};
}

}  // namespace qc::cli
