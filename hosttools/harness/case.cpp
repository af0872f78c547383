#include "harness/case.hpp"

#include <sstream>

namespace qc::harness {

std::string describe(const Case& call, const Target& target) {
  std::ostringstream text;
  text << call.operation << (target.device.type == QC_CPU ? " on cpu" : " on cuda");
  if (!target.kernel.empty()) text << " by " << target.kernel;
  const auto list = [&](const auto& values) {
    for (const auto& [name, value] : values) text << ' ' << name << '=' << value;
  };
  list(target.tuning);
  list(call.words);
  list(call.dims);
  list(call.numbers);
  list(call.reals);
  for (const std::string& name : call.optionals) text << " +" << name;
  if (call.layout == Layout::canonical) text << " canonical";
  if (call.has_bad_data) text << " with bad data";
  return text.str();
}

}  // namespace qc::harness
