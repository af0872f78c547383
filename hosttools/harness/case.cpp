#include "harness/case.hpp"

namespace qc::harness {

std::string describe(const Case& call, const Target& target) {
  std::string text = call.operation + (target.device.type == QC_CPU ? " on cpu" : " on cuda");
  if (!target.kernel.empty()) text += " by " + target.kernel;
  const auto list = [&](const auto& values) {
    for (const auto& [name, value] : values) text += cat(" ", name, "=", value);
  };
  list(target.tuning);
  list(call.words);
  list(call.dims);
  list(call.numbers);
  list(call.reals);
  for (const std::string& name : call.optionals) text += " +" + name;
  if (call.layout == Layout::canonical) text += " canonical";
  return call.has_bad_data ? text + " with bad data" : text;
}

}  // namespace qc::harness
