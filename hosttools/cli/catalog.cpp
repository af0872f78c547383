#include "cli/catalog.hpp"

#include "cli/command.hpp"
#include "cli/table.hpp"
#include "model/mix.hpp"

namespace qc::cli {

const char* subject_name(qc_subject subject) {
  if (subject == QC_PLUGIN) return "plugin";
  return subject == QC_FORMAT ? "format" : "operation";
}

Json Catalog::all(qc_subject subject) const {
  Json descriptions = Json::array();
  for (const std::string& name : registry_.list(subject)) descriptions.push_back(get(subject, name));
  return descriptions;
}

Json Catalog::discovery() const { return Json::parse(registry_.describe(QC_DISCOVERY)); }

std::vector<std::string> Catalog::names(qc_subject subject) const {
  std::vector<std::string> known = registry_.list(subject);
  if (subject != QC_OPERATION) return known;
  for (const std::string& name : registry_.list(subject)) {
    const Json operation = Json::parse(registry_.describe(subject, name.c_str()));
    for (const std::string& alias : words_of(member(operation, "aliases"))) known.push_back(alias);
  }
  return known;
}

std::optional<Json> Catalog::find(qc_subject subject, const std::string& name) const {
  const char* description = nullptr;
  if (qc_describe(registry_.get(), subject, name.c_str(), &description) != QC_OK) return {};
  return Json::parse(std::string(description));
}

Json Catalog::get(qc_subject subject, const std::string& name) const {
  if (auto description = find(subject, name)) return std::move(*description);
  fail_unknown(subject_name(subject), name, names(subject));
}

std::string Catalog::rejection_notice() const {
  const Json found = discovery();
  uint64_t rejected = 0;
  for (const Json& problem : member(found, "problems"))
    rejected += field(problem, "kind") == "rejected" ? 1 : 0;
  if (rejected > 0)
    return counted(rejected, "manifest was", "manifests were") + " rejected; `quixi doctor` says why";
  return registry_.list(QC_PLUGIN).empty()
             ? "no plugins were found; `quixi doctor` lists the folders searched"
             : "";
}

void Catalog::fail_unknown(const std::string& kind, const std::string& name,
                           const std::vector<std::string>& known) const {
  const std::string notice = rejection_notice();
  const std::string advice = kind.starts_with("format") ? model::advice_on_name(name) : "";
  throw Failure((advice.empty() ? unknown_name(kind, name, known)
                                : cat("unknown ", kind, " ", quote(name), "; ", advice)) +
                (notice.empty() ? "" : "\nnote: " + notice));
}

}  // namespace qc::cli
