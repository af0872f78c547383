#include "model/importance.hpp"

#include <cmath>
#include <numeric>
#include <regex>

#include "checkpoint/gguf_reader.hpp"
#include "model/data.hpp"
#include "model/layer.hpp"
#include "model/matrices.hpp"

namespace qc::model {
namespace {

// From a module of a block, such as "mlp.down_proj", to the GGUF tensors that have its columns.
std::multimap<std::string, std::string> gguf_stems() {
  const Json& data = model_data("architectures");
  std::multimap<std::string, std::string> stems;
  for (const char* group : {"parts", "architectures"}) {
    for (const Json& description : data.at(group)) {
      const Json layer = description.value("layer", Json::object());
      for (const auto& entry : layer.items()) {
        if (entry.value().is_string() && !matches_any(data.at("importance").at("reordered"), entry.key()))
          stems.emplace(entry.value(), entry.key());
      }
    }
  }
  for (const auto& entry : data.at("importance").at("same_input").items()) {
    for (const Json& stem : entry.value()) stems.emplace(entry.key(), stem);
  }
  return stems;
}

}  // namespace

GgufNames gguf_names_of(const std::string& tensor) {
  // A vision tower's layers have the same names, under another prefix.
  static const std::regex parts(R"((?:model\.|language_model\.|transformer\.)*(?:(lm_head|embed_tokens|wte)|)"
                                R"((?:layers|h)\.(\d+)\.(.+?)(?:\.(\d{1,9})(\.\w+))??)(?:\.weight)?)");
  static const auto stems = gguf_stems();
  std::smatch found;
  if (!std::regex_match(tensor, found, parts)) return {};
  if (found[1].matched) return {{found[1] == "lm_head" ? "output.weight" : "token_embd.weight"}};
  GgufNames result;
  for (auto [stem, end] = stems.equal_range(found.str(3) + found.str(5)); stem != end; ++stem)
    result.names.push_back("blk." + found.str(2) + "." + stem->second + ".weight");
  if (found[4].matched && !result.names.empty()) result.expert = std::stoll(found[4]);
  return result;
}

Importance::Importance(const std::string& path) : file_(path) {
  // The old kind has no magic number. It starts with a count and a name's length, which is never 0.
  // A Git LFS pointer goes to the checkpoint reader, which names it.
  const std::string_view start = checkpoint::as_text(file_.bytes()).substr(0, 8);
  if (start.size() < 8 || start.starts_with("GGUF") || start == "version " ||
      start.ends_with(std::string_view("\0\0\0\0", 4))) {
    tensors_.emplace(path);
  } else {
    index_old_kind();
  }
}

void Importance::index_old_kind() {
  checkpoint::GgufReader reader(file_.source(), UINT64_MAX, false);
  reader.describe("as an importance matrix of the kind", "imatrix.dat");
  const auto entries = reader.number<uint32_t>("the entry count");
  for (uint32_t index = 0; index < entries; ++index) {
    const auto name = reader.take(reader.number<uint32_t>("a name's length"), 1, "a name");
    reader.number<uint32_t>("the call count");  // It scales all columns alike.
    old_kind_[std::string(checkpoint::as_text(name))] =
        reader.take(reader.number<uint32_t>("the value count"), sizeof(float), "the values");
  }
}

// Sums serve as well as means, since each expert is encoded alone.
std::vector<float> Importance::stored_values(const std::string& name) const {
  checkpoint::Tensor tensor{name, checkpoint::safetensors_type("F32"), {}, {}};
  if (tensors_) {
    const bool gguf = tensors_->container() == checkpoint::Container::gguf;
    const checkpoint::Tensor* found = tensors_->find_tensor(gguf ? name + ".in_sum2" : name);
    if (found == nullptr) return {};
    if (!plain_entry(*found).is_float())
      throw checkpoint::Error(file_.path(), quote(found->name) + " must be F32, F16 or BF16");
    tensor = *found;
  } else if (const auto found = old_kind_.find(name); found != old_kind_.end()) {
    tensor.data = found->second;
  }
  return host::decode(stored_copy(tensor), dtype_of(*tensor.type));
}

std::vector<float> Importance::values_under_gguf_name(const Entry& entry) const {
  const auto [names, expert] = gguf_names_of(entry.name);
  std::vector<float> values;
  for (auto name = names.begin(); name != names.end() && values.empty(); ++name)
    values = stored_values(*name);
  if (values.empty() || !expert) return values;
  const int64_t cols = entry.weight_shape().cols, first = *expert * cols;
  if (std::ssize(values) % cols != 0 || first >= std::ssize(values))
    throw checkpoint::Error(file_.path(), "the experts' importance does not fit " + quote(entry.name));
  return {values.begin() + first, values.begin() + first + cols};
}

std::vector<float> Importance::of(const Entry& entry) const {
  std::vector<float> values = stored_values(entry.name);
  if (values.empty()) values = values_under_gguf_name(entry);
  if (values.empty()) return values;
  const auto refuse = [&](const std::string& cause) {
    throw checkpoint::Error(file_.path(), "the importance of " + quote(entry.name) + " " + cause);
  };
  const host::WeightShape shape = entry.weight_shape();
  const auto count = std::ssize(values);
  if (count != shape.cols && count != shape.experts * shape.cols)
    refuse("has " + std::to_string(count) + " values, but the tensor has " + std::to_string(shape.cols) +
           " columns");
  for (int64_t first = 0; first < count; first += shape.cols) {
    const std::span expert(&values[first], static_cast<size_t>(shape.cols));
    const auto bad =
        std::ranges::find_if(expert, [](float value) { return !std::isfinite(value) || value < 0; });
    if (bad != expert.end())
      refuse("is negative or not finite at column " + std::to_string(bad - expert.begin()));
    // An expert that no token reached has only zeros.
    const float largest = std::ranges::max(expert);
    for (float& value : expert) value = largest > 0 ? value / largest : 1;
  }
  values.resize(shape.experts * shape.cols);
  for (int64_t i = count; i < std::ssize(values); ++i) values[i] = values[i - count];
  return values;
}

std::vector<float> guess_importance(std::span<const float> column_peaks, double rms) {
  // Normal weights reach about 6 times their RMS. The cap leaves a column's neighbours some say.
  constexpr double kOutlier = 10;
  constexpr double kMostImportant = 256;
  if (!std::ranges::any_of(column_peaks, [&](float peak) { return peak > kOutlier * rms; })) return {};
  std::vector<float> importance;
  for (const float peak : column_peaks) {
    // Whole numbers, so that the last bits of the RMS hardly ever matter.
    const double excess = std::round(std::pow(peak / (kOutlier * rms), 4));
    importance.push_back(static_cast<float>(std::fmin(1 + excess, kMostImportant)));
  }
  return importance;
}

std::vector<float> guess_importance(const Tensor& matrix) {
  std::vector<float> peaks(matrix.shape[1]);
  std::vector<double> squares(peaks.size());
  for (int64_t row = 0; row < matrix.shape[0]; ++row) {
    const std::vector<float> values = row_values(matrix, row);
    for (size_t i = 0; i < values.size(); ++i) {
      peaks[i] = std::max(peaks[i], std::abs(values[i]));
      squares[i] += double{values[i]} * values[i];
    }
  }
  const double total = std::accumulate(squares.begin(), squares.end(), 0.0);
  return guess_importance(peaks, std::sqrt(total / static_cast<double>(matrix.elements())));
}

}  // namespace qc::model
