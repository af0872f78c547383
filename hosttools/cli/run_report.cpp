#include "cli/run_report.hpp"

#include <iostream>

#include "cli/table.hpp"

namespace qc::cli {
namespace {

struct RunTotal {
  uint64_t matrices = 0;
  uint64_t bytes = 0;
  double milliseconds = 0;
  bool passed = true;
  double worst_error = 0;
  double tolerance = 0;
};

RunTotal add_up(const RunReport& report) {
  RunTotal total;
  for (const RunItem& item : report.items) {
    if (!item.measured) continue;
    total.matrices += static_cast<uint64_t>(item.count);
    total.bytes += static_cast<uint64_t>(item.count) * item.measured->weight_bytes;
    total.milliseconds += static_cast<double>(item.count) * item.measured->milliseconds;
    total.passed = total.passed && item.measured->passed();
    total.worst_error = std::max(total.worst_error, item.measured->error);
    total.tolerance = item.measured->tolerance;
  }
  return total;
}

double gigabytes_per_second(uint64_t bytes, double milliseconds) {
  return static_cast<double>(bytes) / milliseconds / 1e6;
}

std::string rate_text(uint64_t bytes, double milliseconds) {
  const double rate = gigabytes_per_second(bytes, milliseconds);
  return fixed(rate, rate < 100 ? 2 : 0);
}

Json item_json(const RunItem& item) {
  Json entry{{"tensor", item.tensor->name},
             {"type", item.tensor->origin},
             {"shape", item.tensor->shape},
             {"count", item.count}};
  if (!item.measured) {
    entry["reason"] = item.why_skipped;
    return entry;
  }
  const Measurement& measured = *item.measured;
  entry["format"] = measured.format;
  entry["weight_bytes"] = measured.weight_bytes;
  entry["quantization_error"] = measured.quantization_error ? Json(*measured.quantization_error) : Json();
  entry["error"] = measured.error;
  entry["tolerance"] = measured.tolerance;
  entry["passed"] = measured.passed();
  entry["time_ms"] = measured.milliseconds;
  entry["gbps"] = gigabytes_per_second(measured.weight_bytes, measured.milliseconds);
  entry["kernel"] = measured.kernel;
  entry["variant"] = measured.variant;
  return entry;
}

Table measurement_table(const RunReport& report) {
  Table table({"TENSOR", ">COUNT", ">N x K", "FORMAT", ">QUANT ERROR", ">ERROR", ">TIME", ">GB/s", "KERNEL"});
  for (const RunItem& item : report.items) {
    if (!item.measured) continue;
    const Measurement& measured = *item.measured;
    const auto& loss = measured.quantization_error;
    table.add({item.tensor->name + (item.tensor->shape.size() == 3 ? "[0]" : ""), std::to_string(item.count),
               std::to_string(measured.rows) + " x " + std::to_string(measured.cols),
               (loss ? item.tensor->origin + " -> " : "") + measured.format,
               loss ? fixed(*loss * 100, 2) + "%" : "-",
               scientific(measured.error) + (measured.passed() ? "" : " FAILED"),
               time_text(measured.milliseconds), rate_text(measured.weight_bytes, measured.milliseconds),
               measured.kernel + (measured.variant.empty() ? "" : ": " + measured.variant)});
  }
  return table;
}

}  // namespace

Json run_json(const RunReport& report) {
  const RunTotal total = add_up(report);
  Json result{{"source", report.source},
              {"m", report.settings.tokens},
              {"dtype", qc_dtype_name(report.settings.dtype)},
              {"passed", total.passed}};
  report.settings.placement.describe(result);
  for (const char* list : {"results", "skipped"}) result[list] = Json::array();
  for (const RunItem& item : report.items)
    result[item.measured ? "results" : "skipped"].push_back(item_json(item));
  result["total"] = {{"matrices", total.matrices},
                     {"weight_bytes", total.bytes},
                     {"time_ms", total.milliseconds},
                     {"gbps", gigabytes_per_second(total.bytes, total.milliseconds)}};
  result["notes"] = report.notes;
  return result;
}

void print_run(const RunReport& report) {
  const RunSettings& settings = report.settings;
  Table heading;
  heading.add({"Weights:", report.source});
  heading.add({"Device:", settings.placement.text()});
  heading.add({"Product:", "y[M,N] = x[M,K] * transpose(w[N,K]), with M = " +
                               std::to_string(settings.tokens) + " in " + qc_dtype_name(settings.dtype)});
  std::cout << heading.text() << '\n' << measurement_table(report).text();

  Table skipped;
  for (const RunItem& item : report.items) {
    if (item.measured) continue;
    skipped.add(
        {item.tensor->name + (item.count > 1 ? " and " + std::to_string(item.count - 1) + " more" : ""),
         item.why_skipped});
  }
  print_section("Not run", skipped);

  const RunTotal total = add_up(report);
  std::cout << '\n';
  if (total.matrices > 1) {
    std::cout << "Each row stands for COUNT matrices of its type and shape. All " << total.matrices << " ("
              << size_text(total.bytes) << ") add up to " << time_text(total.milliseconds) << ", or "
              << rate_text(total.bytes, total.milliseconds) << " GB/s.\n";
  }
  for (const std::string& note : report.notes) std::cout << note << '\n';
  std::cout << (total.passed ? "Passed" : "FAILED")
            << ": the largest error against fp64 on the decoded weights is " << scientific(total.worst_error)
            << " (limit " << scientific(total.tolerance) << ").\n";
}

}  // namespace qc::cli
