#include "cli/calibration.hpp"

#include <unistd.h>

#include <charconv>
#include <fstream>

#include "cli/python.hpp"
#include "cli/table.hpp"
#include "model/importance_file.hpp"

namespace qc::cli {
namespace {

// Only such files are ever removed from the work folder.
constexpr const char* kWorkExtension = ".qcwork";
constexpr const char* kRequestName = "request.qcwork";
constexpr const char* kAnswerName = "answer.qcwork";

double wanted_bits(const Arguments& arguments) {
  const std::string text = arguments.required("bits");
  double bits = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), bits);
  if (error != std::errc() || end != text.data() + text.size() || !(bits > 0 && bits <= 32))
    throw UsageError("--bits takes a number above 0 and up to 32, such as 4.3, not " + quote(text));
  return bits;
}

std::filesystem::path whole_path(const std::string& path) {
  const auto whole = std::filesystem::weakly_canonical(std::filesystem::absolute(path));
  return whole.has_filename() ? whole : whole.parent_path();
}

// Work on an input that has since changed must not be taken up again.
std::string stamp_of(const model::Model& source) {
  std::string stamp;
  for (const std::string& file : source.files()) {
    stamp += cat(std::filesystem::file_size(file), " at ",
                 std::filesystem::last_write_time(file).time_since_epoch().count(), "; ");
  }
  return stamp;
}

}  // namespace

bool Calibration::is_wanted(const Arguments& arguments) {
  const bool wanted = arguments.has("calibrate") || arguments.has("bits");
  for (const char* option : {"tokens", "tokenizer", "write-importance"}) {
    if (!wanted && arguments.has(option)) throw UsageError(cat("--", option, " needs --calibrate"));
  }
  if (arguments.has("tokenizer") && arguments.text("calibrate").value_or("").empty())
    throw UsageError("--tokenizer needs a text, as in --calibrate TEXT");
  if (wanted && arguments.has("importance"))
    throw UsageError("--calibrate and --bits measure the importance themselves; leave out --importance");
  if (arguments.has("bits")) wanted_bits(arguments);
  if (arguments.has("tokens")) std::ignore = arguments.count("tokens", 8);
  return wanted;
}

Calibration::Calibration(const Arguments& arguments, const model::Model& source,
                         std::vector<std::string>& inputs)
    : arguments_(arguments), source_(source) {
  if (const std::string text = arguments.text("calibrate").value_or(""); !text.empty()) {
    if (!std::filesystem::is_regular_file(text)) throw Failure("--calibrate: " + text + " is not a file");
    inputs.push_back(text);
  }
  if (arguments.has("dry-run")) {
    folder_ = std::filesystem::temp_directory_path() / cat("quixi-", getuid(), "-", getpid());
    return;
  }
  const std::filesystem::path output = whole_path(arguments.operands()[1]);
  folder_ = output.string() + ".unfinished";
  if (const auto path = arguments.text("write-importance")) {
    if (whole_path(*path) == output || whole_path(*path).parent_path() == output)
      throw Failure("--write-importance: " + *path + " would be part of the output; give it another place");
    importance_file_.emplace(Names{*path}, inputs);
  }
}

Calibration::~Calibration() {
  std::error_code stays;
  for (const char* name : {kRequestName, kAnswerName}) std::filesystem::remove(folder_ / name, stays);
  if (arguments_.has("dry-run")) remove_work();
  rmdir(folder_.c_str());
}

void Calibration::remove_work() {
  std::error_code stays;
  for (std::filesystem::directory_iterator file(folder_, stays), end; file != end; file.increment(stays)) {
    if (file->path().extension() == kWorkExtension) std::filesystem::remove(*file, stays);
  }
}

Json Calibration::ask(Json request, const model::Conversion& conversion) {
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  request["source"] = stamp_of(source_);
  request["tensor_scale"] = !conversion.to_gguf();
  if (error || !(std::ofstream(folder_ / kRequestName) << json_text(request) << std::flush))
    throw Failure("cannot write to the work folder " + folder_.string());
  Names words{folder_, source_.path()};
  for (const char* option : {"calibrate", "tokenizer", "tokens", "device"})
    words.push_back(arguments_.text(option).value_or(""));
  if (!PythonCall{"quantize", "_calibration.command", words}.run()) throw Failure("nothing was written");
  return Json::parse(std::ifstream(folder_ / kAnswerName));
}

std::map<std::string, model::Choice> Calibration::choose_formats(const model::Conversion& conversion) {
  Json tensors = Json::array();
  double weights = 0, settled = 0, least = 0;
  for (const model::Step& step : conversion.steps()) {
    const std::map<std::string, uint64_t> sizes = conversion.alternatives(step);
    weights += static_cast<double>(step.source->elements());
    if (sizes.empty()) {
      settled += static_cast<double>(step.bytes);
      continue;
    }
    least += static_cast<double>(
        std::ranges::min_element(sizes, {}, [](const auto& size) { return size.second; })->second);
    tensors.push_back({{"index", step.source - source_.entries().data()}, {"sizes", sizes}});
  }
  const double room = std::floor(wanted_bits(arguments_) * weights / 8 - settled);
  if (least > room) {
    throw Failure(cat("--bits ", arguments_.required("bits"), " is too few; this model needs at least ",
                      fixed(std::ceil(800 * (least + settled) / weights) / 100, 2)));
  }
  std::map<std::string, model::Choice> choices;
  for (const Json& chosen : ask({{"tensors", tensors}, {"room", room}}, conversion))
    choices[source_.entries().at(chosen.at("index")).name] = {chosen.at("format")};
  return choices;
}

Names Calibration::round(model::Conversion& conversion) {
  Json tensors = Json::array();
  for (const model::Step& step : conversion.steps()) {
    if (!step.encoded() && !(importance_file_ && conversion.roles().of(*step.source) != model::Role::floats))
      continue;
    tensors.push_back({{"index", step.source - source_.entries().data()},
                       {"format", step.encoded() ? step.choice.target : ""}});
  }
  if (tensors.empty()) throw Failure("--calibrate has nothing to do, since no tensor is to be quantized");
  const Json answer = ask({{"tensors", tensors}}, conversion);
  std::map<const model::Entry*, std::string> rounded;
  model::ImportanceFile importance;
  for (const Json& tensor : answer.at("tensors")) {
    const model::Entry& entry = source_.entries().at(tensor.at("index"));
    if (tensor.contains("packed")) rounded[&entry] = folder_ / field(tensor, "packed");
    if (importance_file_)
      importance.add(entry, checkpoint::MappedFile(folder_ / field(tensor, "sums")).bytes());
  }
  conversion.take_rounded(rounded);

  const uint64_t sequences = answer.at("sequences"), length = answer.at("length");
  std::string text = arguments_.text("calibrate").value_or("");
  if (text.empty()) text = "text that the model sampled";
  Names notes{cat("Calibrated on ", sequences * length, " tokens of ", text, ".")};
  const auto without = std::ranges::count_if(
      conversion.steps(), [](const model::Step& step) { return step.encoded() && step.rounded.empty(); });
  if (without > 0)
    notes.push_back(counted(without, "tensor was", "tensors were") +
                    " in no product, like a table that is only looked up, and got plain rounding.");
  if (importance_file_) {
    importance_file_->append(0, importance.contents(text, sequences, length));
    notes.push_back("Wrote the importance matrix " + arguments_.required("write-importance") + ".");
  }
  return notes;
}

void Calibration::finish() {
  if (importance_file_) importance_file_->commit();
  remove_work();
}

}  // namespace qc::cli
