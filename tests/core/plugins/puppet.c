/* A plugin that registers whatever table a test hands it. */
#include <quixicore/plugin.h>

QC_API const qc_plugin* puppet_table;
QC_API const qc_host* puppet_host;
QC_API int puppet_entries;

const qc_plugin* qc_plugin_entry(const qc_host* host) {
  puppet_host = host;
  ++puppet_entries;
  if (puppet_table == NULL) host->set_error("the licence has expired");
  return puppet_table;
}
