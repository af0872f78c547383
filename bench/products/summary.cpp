// One table for each kernel: a line for each format, dtype and M, and a column for each shape.
#include "results.hpp"

#include <cmath>
#include <iomanip>
#include <sstream>

namespace qc::bench {
namespace {

using Cells = std::vector<std::string>;
using Rows = std::vector<const Row*>;

std::string microseconds(double milliseconds) {
  return fixed(1e3 * milliseconds, milliseconds < 0.1 ? 2 : 1);
}

std::string shape_name(const Row& row) {
  const std::string experts = row.shape.experts > 1 ? std::to_string(row.shape.experts) + 'x' : "";
  return experts + std::to_string(row.shape.rows) + 'x' + std::to_string(row.shape.cols);
}

Cells line_label(const Row& row) {
  return {row.format + (row.asked.empty() ? "" : ' ' + row.asked), row.dtype,
          row.tokens ? std::to_string(*row.tokens) : "-"};
}

// Groups, in order of first appearance.
template <class Key>
std::vector<Rows> group_by(const Rows& rows, Key key) {
  std::vector<Rows> groups;
  for (const Row* row : rows) {
    const auto group = std::find_if(groups.begin(), groups.end(),
                                    [&](const Rows& members) { return key(*members[0]) == key(*row); });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(row);
  }
  return groups;
}

// Of our times, or of a baseline's. Nothing unless every shape has one, so that all means are comparable.
std::optional<double> geometric_mean_ms(const Rows& line, const std::string& baseline = {}) {
  double logarithms = 0;
  for (const Row* row : line) {
    if (row->status != Status::ok) return std::nullopt;
    if (!baseline.empty() && !row->baselines.contains(baseline)) return std::nullopt;
    logarithms += std::log((baseline.empty() ? row->timing : row->baselines.at(baseline)).median_ms);
  }
  return std::exp(logarithms / static_cast<double>(line.size()));
}

std::string time_cell(const Rows& line, const std::string& shape) {
  for (const Row* row : line) {
    if (shape_name(*row) != shape) continue;
    if (row->status == Status::ok) return microseconds(row->timing.median_ms);
    return row->status == Status::skip ? "skip" : "FAIL";
  }
  return "-";
}

std::string render(const std::vector<Cells>& lines) {
  std::vector<size_t> widths(lines[0].size(), 2);
  for (const Cells& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) widths[i] = std::max(widths[i], line[i].size());
  }
  std::ostringstream text;
  for (const Cells& line : lines) {
    for (size_t i = 0; i < line.size(); ++i) {
      text << "| " << (i == 0 ? std::left : std::right) << std::setw(static_cast<int>(widths[i])) << line[i]
           << ' ';
    }
    text << "|\n";
    if (&line != lines.data()) continue;
    for (size_t i = 0; i < line.size(); ++i)
      text << '|' << std::string(widths[i] + 1, '-') << (i == 0 ? '-' : ':');
    text << "|\n";
  }
  return text.str();
}

std::string table(const Rows& rows) {
  Cells shapes;
  for (const Rows& column : group_by(rows, shape_name)) shapes.push_back(shape_name(*column[0]));
  Cells baselines;
  for (const Row* row : rows) {
    for (const auto& [name, timing] : row->baselines) {
      if (std::find(baselines.begin(), baselines.end(), name) == baselines.end()) baselines.push_back(name);
    }
  }

  Cells heading{"format", "dtype", "M"};
  heading.insert(heading.end(), shapes.begin(), shapes.end());
  heading.emplace_back("mean");
  for (const std::string& name : baselines) heading.push_back(name + "/ours");

  std::vector<Cells> lines{heading};
  for (const Rows& line : group_by(rows, line_label)) {
    Cells& cells = lines.emplace_back(line_label(*line[0]));
    for (const std::string& shape : shapes) cells.push_back(time_cell(line, shape));
    const auto ours = geometric_mean_ms(line);
    cells.push_back(ours ? microseconds(*ours) : "-");
    for (const std::string& name : baselines) {
      const auto theirs = geometric_mean_ms(line, name);
      cells.push_back(ours && theirs ? fixed(*theirs / *ours, 3) : "-");
    }
  }
  return render(lines);
}

// Each distinct note once, with the first case that it concerns.
std::string remarks(const Rows& rows) {
  std::ostringstream text;
  for (const Rows& alike : group_by(rows, [](const Row& row) { return row.notes; })) {
    const Row& row = *alike[0];
    if (row.notes.empty()) continue;
    const Cells label = line_label(row);
    text << "- " << label[0] << ' ' << label[1] << (row.tokens ? " M=" + label[2] : "") << ' '
         << shape_name(row);
    if (alike.size() > 1) text << " and " << alike.size() - 1 << " more";
    text << ": " << row.notes << '\n';
  }
  return text.str();
}

// Each M that is much slower than a larger one, beside the fastest of those.
std::string inversions(Rows rows) {
  constexpr double allowed = 1.1;
  std::erase_if(rows, [](const Row* row) { return row->status != Status::ok || !row->tokens; });
  const auto series_name = [](const Row& row) {
    return line_label(row)[0] + ' ' + row.dtype + ' ' + shape_name(row);
  };
  std::ostringstream text;
  for (const Rows& series : group_by(rows, series_name)) {
    for (const Row* row : series) {
      const Row* fastest = row;
      for (const Row* other : series) {
        if (other->tokens > row->tokens && other->timing.median_ms < fastest->timing.median_ms)
          fastest = other;
      }
      if (row->timing.median_ms <= allowed * fastest->timing.median_ms) continue;
      text << "- " << series_name(*row) << ": M=" << *row->tokens << " takes "
           << microseconds(row->timing.median_ms) << " (" << row->chosen << "), but M=" << *fastest->tokens
           << " takes " << microseconds(fastest->timing.median_ms) << " (" << fastest->chosen << ")\n";
    }
  }
  return text.str().empty() ? "No M is more than 10% slower than a larger one.\n"
                            : "More than 10% slower than a larger M:\n\n" + text.str();
}

}  // namespace

std::string summary(const Run& run) {
  std::string text = "# " + run.device + " (" + run.arch + "), commit " + run.git + "\n\n";
  text += run.on_gpu ? "Median microseconds a launch, with a cold cache."
                     : "These are the CPU kernels. Median microseconds a run, with a warm cache.";
  text += " Shapes are NxK; means are geometric.\n";
  Rows rows;
  for (const Row& row : run.rows) rows.push_back(&row);
  for (const Rows& kernel : group_by(rows, [](const Row& row) { return row.kernel; })) {
    text += "\n## " + kernel[0]->kernel + "\n\n" + table(kernel);
    if (run.more.at("preset") == "sweep" && kernel[0]->tokens) text += '\n' + inversions(kernel);
    const std::string notes = remarks(kernel);
    if (!notes.empty()) text += '\n' + notes;
  }
  return text;
}

}  // namespace qc::bench
