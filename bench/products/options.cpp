#include "options.hpp"

#include "support/text.hpp"

#include <boost/program_options.hpp>

#include <charconv>
#include <iostream>
#include <map>
#include <sstream>

namespace qc::bench {
namespace {

namespace po = boost::program_options;
using Words = std::vector<std::string>;

constexpr const char* introduction = R"(Usage: quixi bench [OPTIONS]

Checks each result, then times it with a cold cache, beside a kernel that only reads the weights and
cuBLAS in fp16. Writes run.json, results.jsonl and summary.md. A LIST is separated by commas.

)";

constexpr const char* presets_and_examples = R"(
Presets:
  decode    M 1 and 16; f16 and bf16; 4096x4096, 28672x4096, 4096x14336 and 16384x16384
  batch     M 1, 16, 32, 64, 128, 512 and 2048; f16; the same shapes
  contract  M 1, 16 and 128; f16; N and K of 4096, 8192 and 16384
  sweep     29 values of M up to 4096; f16; decode's shapes; few samples and no cuBLAS. It lists each M
            that is more than 10% slower than a larger one
  quick     M 1; f16; 4096x4096
On the CPU the presets use small shapes instead. The fused and grouped matmuls have shapes of their own, and
in the grouped ones each expert gets M tokens.

Examples:
  quixi bench --format q4_0,q4_K
  quixi bench --format q6_K -m 1,8 --dtype bf16 --shape 128256x4096
  quixi bench --preset quick --set activation=none --set activation=gelu_tanh
  quixi bench --op dequantize,prepare,overhead --json
)";

constexpr int64_t largest_extent = int64_t{1} << 24;

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  Number number{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, number);
  if (error != std::errc{} || stop != end) return std::nullopt;
  return number;
}

int64_t parse_extent(const std::string& text, const std::string& place) {
  const auto number = parse_number<int64_t>(text);
  if (!number || *number < 1 || *number > largest_extent) {
    throw UsageError(place + ": \"" + text + "\" is not a whole number from 1 to " +
                     std::to_string(largest_extent));
  }
  return *number;
}

host::WeightShape parse_shape(const std::string& text) {
  const size_t cross = text.find('x');
  if (cross == std::string::npos) throw UsageError("--shape: \"" + text + "\" is not NxK, as in 4096x14336");
  return {parse_extent(text.substr(0, cross), "--shape " + text),
          parse_extent(text.substr(cross + 1), "--shape " + text)};
}

const std::string& one_of(const std::string& word, const Words& choices, const std::string& option) {
  if (std::find(choices.begin(), choices.end(), word) != choices.end()) return word;
  throw UsageError(option + ": \"" + word + "\" is not one of " + join(choices));
}

Words occurrences(const po::variables_map& given, const char* option) {
  return given.count(option) != 0 ? given[option].as<Words>() : Words{};
}

// The items of all an option's lists, or `otherwise` when it was not given.
template <class Item, class Parse>
std::vector<Item> list(const po::variables_map& given, const char* option, std::vector<Item> otherwise,
                       Parse parse) {
  std::vector<Item> items;
  for (const std::string& occurrence : occurrences(given, option)) {
    std::istringstream words(occurrence + ',');
    for (std::string word; std::getline(words, word, ',');) items.push_back(parse(word));
  }
  if (items.empty()) return otherwise;
  return items;
}

std::vector<Settings> combinations(const Words& assignments) {
  std::map<std::string, Words> values;
  for (const std::string& assignment : assignments) {
    const size_t equals = assignment.find('=');
    if (equals == 0 || equals == std::string::npos) {
      throw UsageError("--set: \"" + assignment + "\" is not NAME=VALUE");
    }
    values[assignment.substr(0, equals)].push_back(assignment.substr(equals + 1));
  }
  std::vector<Settings> all{Settings{}};
  for (const auto& [name, choices] : values) {
    std::vector<Settings> extended;
    for (const Settings& settings : all) {
      for (const std::string& value : choices) extended.emplace_back(settings).push_back({name, value});
    }
    all = std::move(extended);
  }
  return all;
}

Options from_preset(const std::string& name) {
  Options options;
  options.preset = one_of(name, {"decode", "batch", "contract", "sweep", "quick"}, "--preset");
  options.dtypes = {QC_F16};
  options.gpu_shapes = {{4096, 4096}, {28672, 4096}, {4096, 14336}, {16384, 16384}};
  options.cpu_shapes = {{512, 512}, {256, 2048}};
  if (name == "decode") {
    options.tokens = {1, 16};
    options.dtypes = {QC_F16, QC_BF16};
  } else if (name == "batch") {
    options.tokens = {1, 16, 32, 64, 128, 512, 2048};
  } else if (name == "sweep") {
    options.tokens = {1,   2,   4,   8,   9,   12,  16,  17,  24,  32,   33,   48,   64,   65,  96,
                      128, 129, 192, 256, 257, 384, 512, 640, 768, 1024, 1536, 2048, 3072, 4096};
    options.with_cublas = false;
    options.sampling = {.warmup = 0, .iters = 3};
  } else if (name == "contract") {
    options.tokens = {1, 16, 128};
    options.gpu_shapes.clear();
    for (const int64_t rows : {4096, 8192, 16384}) {
      for (const int64_t cols : {4096, 8192, 16384}) options.gpu_shapes.push_back({rows, cols});
    }
  } else {
    options.tokens = {1};
    options.gpu_shapes.resize(1);
    options.cpu_shapes.resize(1);
  }
  return options;
}

po::options_description declare_options() {
  po::options_description declared("Options", 110);
  const auto words = [](const char* name) { return po::value<Words>()->value_name(name); };
  const auto word = [](const char* name) { return po::value<std::string>()->value_name(name); };
  auto add = declared.add_options();
  add("preset", word("NAME")->default_value("decode"), "The sizes to time; see below");
  add("format", words("LIST"), "Formats (default: all)");
  add("op", words("LIST"),
      "qgemm (the default); qgemm_glu, qgemm_multi, qgemm_select, moe_grouped_qgemm or moe_grouped_qswiglu, "
      "beside qgemm of the same weights; qgemm_int, which also takes the format int8; act_quant (of an NxK "
      "matrix), dequantize, quantize, prepare or unprepare, beside a copy; quantized_embedding of M rows; or "
      "overhead, the "
      "host time of enqueuing qgemm beside that of an empty kernel");
  add("tokens,m", words("LIST"), "Values of M");
  add("dtype", words("LIST"), "f16, bf16 or f32");
  add("shape", words("LIST"), "Weight shapes, as NxK");
  add("set", words("NAME=VALUE"), "A plan attribute. Repeat a name to time several values");
  add("device", word("cpu|cuda"), "Default: the GPU if there is one");
  add("iters", word("COUNT"), "Timed samples of each case (default: 9)");
  add("out", word("DIR"), "Where the files go (default: bench/results/DATE/RUN-ID)");
  add("json", "Print the run and its results as JSON in place of the table");
  add("help,h", "Show this help");
  return declared;
}

Options interpret(const po::variables_map& given) {
  Options options = from_preset(given["preset"].as<std::string>());
  options.formats = list<std::string>(given, "format", {}, [](const std::string& word) { return word; });
  options.operations = list<std::string>(given, "op", {"qgemm"}, [](const std::string& word) {
    return one_of(word == "qgemv" ? "qgemm" : word,
                  {"qgemm", "qgemm_glu", "qgemm_multi", "qgemm_select", "moe_grouped_qgemm",
                   "moe_grouped_qswiglu", "qgemm_int", "act_quant", "dequantize", "quantize",
                   "quantized_embedding", "prepare", "unprepare", "overhead"},
                  "--op");
  });
  options.tokens =
      list(given, "tokens", options.tokens, [](const std::string& word) { return parse_extent(word, "-m"); });
  options.dtypes = list(given, "dtype", options.dtypes, [](const std::string& word) {
    return qc_dtype_from_name(one_of(word, {"f16", "bf16", "f32"}, "--dtype").c_str());
  });
  options.gpu_shapes = list(given, "shape", options.gpu_shapes, parse_shape);
  options.cpu_shapes = list(given, "shape", options.cpu_shapes, parse_shape);
  options.shapes_given = given.count("shape") != 0;
  options.settings = combinations(occurrences(given, "set"));
  if (given.count("device") != 0) {
    options.device = one_of(given["device"].as<std::string>(), {"cpu", "cuda"}, "--device");
  }
  if (given.count("iters") != 0) {
    options.sampling.iters = static_cast<int>(parse_extent(given["iters"].as<std::string>(), "--iters"));
  }
  if (given.count("out") != 0) options.out = given["out"].as<std::string>();
  options.json = given.count("json") != 0;
  return options;
}

}  // namespace

void append_arguments(const Settings& settings, std::vector<Arg>& args) {
  for (const auto& [name, value] : settings) {
    if (value == "true" || value == "false") {
      args.emplace_back(name.c_str(), value == "true");
    } else if (const auto integer = parse_number<int64_t>(value)) {
      args.emplace_back(name.c_str(), *integer);
    } else if (const auto real = parse_number<double>(value)) {
      args.emplace_back(name.c_str(), *real);
    } else {
      args.emplace_back(name.c_str(), value);
    }
  }
}

std::string spell(const Settings& settings) {
  std::string text;
  for (const auto& [name, value] : settings) {
    text.append(text.empty() ? "" : ",").append(name).append("=").append(value);
  }
  return text;
}

std::optional<Options> parse_options(int argc, const char* const* argv) {
  const po::options_description declared = declare_options();
  po::variables_map given;
  try {
    const po::positional_options_description no_positionals;
    po::store(po::command_line_parser(argc, argv).options(declared).positional(no_positionals).run(), given);
  } catch (const po::error& error) {
    throw UsageError(error.what());
  }
  if (given.count("help") != 0) {
    std::cout << introduction << declared << presets_and_examples;
    return std::nullopt;
  }
  return interpret(given);
}

}  // namespace qc::bench
