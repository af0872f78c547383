// quixi-bench, which `quixi bench` starts. It is a program of its own because it links CUDA and cuBLAS.
#include "cases.hpp"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <thread>

namespace qc::bench {
namespace {

namespace fs = std::filesystem;

// Small, so that the GPU keeps up with the host.
constexpr host::WeightShape overhead_shape{256, 1024};

// Large products reach the power limit, and the clock takes about 100 ms to recover. Without a rest, the
// next shape's small products would be up to 15% slower.
constexpr int64_t least_hot_tokens = 256;
constexpr std::chrono::milliseconds rest{100};

Device choose_device(const Registry& registry, const Options& options) {
  if (options.device == "cpu") return cpu;
  const Device device = registry.default_device();
  if (device.type == QC_CUDA) return device;
  const std::string reason = qc_last_error();
  if (options.device == "cuda") throw std::runtime_error("there is no GPU to use: " + reason);
  std::cerr << "quixi bench: no GPU (" << reason << "); timing the CPU kernels\n";
  return device;
}

std::vector<std::string> chosen_formats(const Registry& registry, const Options& options) {
  if (options.formats.empty()) return registry.list(QC_FORMAT);
  std::vector<std::string> formats;
  try {
    for (const std::string& name : options.formats)
      formats.push_back(name == plain_int8 ? name : host::format_info(registry, name).name);
  } catch (const Error& error) {
    throw UsageError(std::string("--format: ") + error.what());
  }
  return formats;
}

void run_format(Context& context, const std::string& format) {
  static const std::map<std::string, void (*)(Context&, Subject&)> by_shape{
      {"qgemm", bench_qgemm},       {"dequantize", bench_dequantize},
      {"quantize", bench_quantize}, {"quantized_embedding", bench_embedding},
      {"prepare", bench_prepare},   {"unprepare", bench_unprepare}};
  const Options& options = context.options;
  for (const host::WeightShape shape :
       context.device.type == QC_CPU ? options.cpu_shapes : options.gpu_shapes) {
    Subject subject(context, format, shape);
    for (const std::string& operation : options.operations) {
      if (by_shape.contains(operation)) by_shape.at(operation)(context, subject);
    }
    if (context.device.type == QC_CUDA && std::ranges::max(options.tokens) >= least_hot_tokens)
      std::this_thread::sleep_for(rest);
  }
  for (const std::string& operation : options.operations) bench_fusion(context, format, operation);
  if (std::find(options.operations.begin(), options.operations.end(), "overhead") !=
      options.operations.end()) {
    Subject subject(context, format, overhead_shape);
    bench_overhead(context, subject);
  }
}

std::string result_line(const Row& row) {
  host::Extents shape;
  if (row.tokens) shape.emplace_back("M", *row.tokens);
  if (row.shape.experts > 1) shape.emplace_back("E", row.shape.experts);
  shape.insert(shape.end(), {{"N", row.shape.rows}, {"K", row.shape.cols}});
  return host::result_json(row, row.chosen + (row.chosen.empty() || row.asked.empty() ? "" : " ") + row.asked,
                           shape);
}

void write_whole(const fs::path& path, const std::string& content) {
  const fs::path partial = path.string() + ".partial";
  std::ofstream file(partial, std::ios::binary);
  file << content;
  file.close();
  if (!file) {
    std::error_code ignored;
    fs::remove(partial, ignored);
    throw std::runtime_error("cannot write " + path.string());
  }
  fs::rename(partial, path);
}

int run_benchmark(const Options& options) {
  const auto start = std::chrono::steady_clock::now();
  const std::time_t now = std::time(nullptr);
  const Registry registry;
  const std::vector<std::string> formats = chosen_formats(registry, options);
  const Device device = choose_device(registry, options);

  // Made first, so that a folder that cannot be written is found before the work and not after it.
  const std::string run_id = host::utc(now, "%Y-%m-%d/%H%M%S-") + std::to_string(getpid());
  const fs::path folder = options.out.empty() ? "bench/results/" + run_id : options.out;
  fs::create_directories(folder);

  Run run(registry, device, now);
  run.git = git_revision();
  run.sampling = options.sampling;
  run.more.insert(
      {{"preset", options.preset}, {"compiler", QUIXICORE_COMPILER}, {"build_type", QUIXICORE_BUILD_TYPE}});

  const bool show_progress = isatty(STDERR_FILENO) != 0;
  const char* clear_line = show_progress ? "\r\033[K" : "";
  const auto report = [&](Row row) {
    if (show_progress) {
      std::cerr << clear_line << run.rows.size() + 1 << " cases; " << row.kernel << ' ' << row.format;
    }
    add_once(run.kernels, row.kernel);
    add_once(run.formats, row.format);
    run.rows.push_back(std::move(row));
  };
  Context context{registry, device, options, Baselines(registry, device, options.sampling), report, {}};
  for (const std::string& format : formats) run_format(context, format);
  for (const std::string& operation : options.operations) bench_eight_bits(context, formats, operation);
  std::cerr << clear_line;
  run.wall_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  std::ranges::sort(run.kernels);
  std::ranges::sort(run.formats);
  Names lines;
  for (const Row& row : run.rows) lines.push_back(result_line(row));
  std::cout << (options.json
                    ? cat("{\"run\": ", host::run_json(run), ", \"results\": [\n", join(lines, ","), "]}\n")
                    : summary(run))
            << std::flush;
  write_whole(folder / "run.json", host::run_json(run));
  write_whole(folder / "results.jsonl", join(lines, ""));
  write_whole(folder / "summary.md", summary(run));
  std::cerr << "Wrote " << folder.string() << '\n';

  const auto count = [&](Status status) {
    return std::count_if(run.rows.begin(), run.rows.end(),
                         [&](const Row& row) { return row.status == status; });
  };
  if (count(Status::fail) > 0) {
    throw std::runtime_error(std::to_string(count(Status::fail)) + " of " + std::to_string(run.rows.size()) +
                             " cases failed");
  }
  if (count(Status::ok) == 0) throw std::runtime_error("no case could be timed");
  return 0;
}

}  // namespace
}  // namespace qc::bench

int main(int argc, char** argv) {
  try {
    const auto options = qc::bench::parse_options(argc, argv);
    return options ? qc::bench::run_benchmark(*options) : 0;
  } catch (const qc::bench::UsageError& error) {
    std::cerr << "quixi bench: " << error.what() << "\nTry `quixi bench --help`.\n";
    return 2;
  } catch (const std::exception& error) {
    std::cerr << "quixi bench: " << error.what() << '\n';
    return 1;
  }
}
