/* Shared objects that are no use as plugins. */
#include <quixicore/plugin.h>

#ifdef UNRESOLVED
/* Lazy binding would load this, and kill the process at the call. */
extern const qc_plugin* function_that_nobody_defines(void);

const qc_plugin* qc_plugin_entry(const qc_host* host) {
  (void)host;
  return function_that_nobody_defines();
}
#else
QC_API int some_other_function(void) { return 0; }
#endif
