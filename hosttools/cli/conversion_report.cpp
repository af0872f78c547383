#include "cli/conversion_report.hpp"

#include <iostream>

#include "cli/table.hpp"

namespace qc::cli {
namespace {

struct StepSum {
  int64_t tensors = 0;
  int64_t weights = 0;
  int64_t fallen_back = 0;
  uint64_t bytes = 0;
  model::SquaredError error;

  void add(const model::Step& step, const model::SquaredError& own) {
    ++tensors;
    weights += step.source->elements();
    fallen_back += step.choice.wanted.empty() ? 0 : step.source->elements();
    bytes += step.bytes;
    error += own;
  }

  [[nodiscard]] double per_weight(double amount) const {
    return weights == 0 ? 0 : amount / static_cast<double>(weights);
  }
  [[nodiscard]] double bits() const { return per_weight(8.0 * static_cast<double>(bytes)); }
  [[nodiscard]] double fallback_share() const { return per_weight(static_cast<double>(fallen_back)); }
};

StepSum sum_of_all(const ConversionReport& report) {
  StepSum total;
  for (size_t i = 0; i < report.errors.size(); ++i) total.add(report.conversion.steps()[i], report.errors[i]);
  return total;
}

uint64_t input_bytes(const model::Model& model) {
  uint64_t bytes = 0;
  for (const checkpoint::MappedFile& file : model.checkpoint().files()) bytes += file.bytes().size();
  return bytes;
}

// "blk.12.attn_q.weight" gives "blk.*.attn_q.weight", so that layers share a row.
std::string without_numbers(const std::string& name) {
  std::string pattern;
  for (size_t begin = 0; begin <= name.size();) {
    const size_t end = std::min(name.find('.', begin), name.size());
    const bool number = end > begin && name.find_first_not_of("0123456789", begin) >= end;
    pattern += (begin > 0 ? "." : "") + (number ? "*" : name.substr(begin, end - begin));
    begin = end + 1;
  }
  return pattern;
}

std::string percent(double share) { return fixed(share * 100, 2) + "%"; }

Table conversion_table(const ConversionReport& report) {
  struct Row {
    const model::Step* first;
    StepSum sum;
  };
  std::vector<Row> rows;
  std::map<std::string, size_t> places;
  for (size_t i = 0; i < report.errors.size(); ++i) {
    const model::Step& step = report.conversion.steps()[i];
    const std::string kind = join({without_numbers(step.source->name), shape_text(step.source->shape),
                                   step.source->origin, step.type, step.choice.wanted});
    const auto [place, added] = places.emplace(kind, rows.size());
    if (added) rows.push_back({&step, {}});
    rows[place->second].sum.add(step, report.errors[i]);
  }
  Table table({"TENSOR", ">COUNT", "SHAPE", "FROM", "TO", ">SIZE", ">BITS", ">ERROR", ""});
  for (const auto& [step, sum] : rows) {
    const model::Entry& source = *step->source;
    table.add(
        {sum.tensors > 1 ? without_numbers(source.name) : source.name, std::to_string(sum.tensors),
         shape_text(source.shape), source.origin, step->type, size_text(sum.bytes), fixed(sum.bits(), 2),
         step->copied() || report.is_dry ? "-" : percent(sum.error.relative_rms()),
         step->choice.wanted.empty()
             ? ""
             : step->choice.wanted + (step->choice.out_of_range ? " is out of range" : " does not fit")});
  }
  return table;
}

}  // namespace

uint64_t output_bytes(const model::Conversion& conversion) {
  uint64_t bytes = 0;
  for (const model::OutputFile& file : conversion.files()) bytes += file.layout.bytes;
  return bytes;
}

Json conversion_json(const ConversionReport& report) {
  const auto error_of = [&](const model::SquaredError& error) {
    return report.is_dry ? Json() : Json(error.relative_rms());
  };
  Json tensors = Json::array();
  for (size_t i = 0; i < report.errors.size(); ++i) {
    const model::Step& step = report.conversion.steps()[i];
    tensors.push_back({{"name", step.source->name},
                       {"shape", step.source->shape},
                       {"from", step.source->origin},
                       {"type", step.type},
                       {"bytes", step.bytes},
                       {"error", error_of(report.errors[i])},
                       {"importance", step.important},
                       {"calibrated", !step.rounded.empty()},
                       {"fallback_from", step.choice.wanted.empty() ? Json() : Json(step.choice.wanted)}});
  }
  const StepSum total = sum_of_all(report);
  return {{"output", report.output},
          {"dry_run", report.is_dry},
          {"input_bytes", input_bytes(report.model)},
          {"bytes", output_bytes(report.conversion)},
          {"bits_per_weight", total.bits()},
          {"error", error_of(total.error)},
          {"fallback_share", total.fallback_share()},
          {"notes", report.notes},
          {"tensors", tensors}};
}

void print_conversion(const ConversionReport& report) {
  const StepSum total = sum_of_all(report);
  std::cout << conversion_table(report).text() << '\n';
  if (total.fallen_back > 0) {
    std::cout << percent(total.fallback_share())
              << " of the weights do not fit their format, and took a fallback.\n";
  }
  for (const std::string& note : report.notes) std::cout << note << '\n';
  std::cout << (report.is_dry ? "Would write " : "Wrote ") << report.output << ": "
            << size_text(output_bytes(report.conversion)) << " from " << size_text(input_bytes(report.model))
            << ", " << fixed(total.bits(), 2) << " bits a weight";
  if (total.error.power > 0) std::cout << ", relative RMS error " << percent(total.error.relative_rms());
  std::cout << ".\n";
}

}  // namespace qc::cli
