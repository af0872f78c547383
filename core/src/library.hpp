// Shared objects: opening a plugin's, and finding our own.
#pragma once

#include <quixicore/plugin.h>

#include <string>

namespace qc::core {

using EntryPoint = const qc_plugin* (*)(const qc_host*);

// The path is absolute. The library is never unloaded. Throws an Error with the cause.
EntryPoint open_library(const std::string& path);

// The folder "quixicore" beside this library; empty when the system cannot tell where that is.
const std::string& own_plugin_folder();

}  // namespace qc::core
