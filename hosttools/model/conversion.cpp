#include "model/conversion.hpp"

#include <cmath>

#include "model/data.hpp"
#include "model/packed_file.hpp"

namespace qc::model {
namespace {

const checkpoint::TensorType* plain_type(qc_dtype dtype, bool gguf) {
  const checkpoint::TensorType* type = safetensors_type_of(dtype);
  return gguf ? checkpoint::gguf_type(type->name) : type;
}

uint64_t bytes_of(const std::vector<checkpoint::Tensor>& tensors) {
  uint64_t sum = 0;
  for (const checkpoint::Tensor& tensor : tensors) {
    const auto bytes = stored_bytes(*tensor.type, tensor.shape);
    if (!bytes) throw Error(QC_INVALID_SHAPE, "it is too large");
    sum += *bytes;
  }
  return sum;
}

// Takes one matrix from the front of `bytes`.
host::OwnedWeights take_matrix(const Registry& registry, const std::string& format, host::WeightShape shape,
                               const std::vector<PlaneShape>& shapes, checkpoint::Bytes& bytes) {
  const auto fill = [&](const Buffer& buffer) {
    std::memcpy(buffer.data(), bytes.data(), buffer.bytes());
    bytes = bytes.subspan(buffer.bytes());
  };
  host::OwnedWeights weights(registry, format, {shape.rows, shape.cols}, cpu);
  fill(weights.buffer());
  std::vector<host::Plane> planes;
  for (const PlaneShape& plane : shapes)
    fill(planes.emplace_back(new_plane(registry, plane)).tensor.buffer());
  weights.set_planes(planes);
  return weights;
}

}  // namespace

// Fills a step's tensors, each from its start.
class Conversion::Output {
 public:
  Output(const Conversion& conversion, const Step& step, const Sink& sink)
      : offsets_(&conversion.files_[step.file].layout.offsets[step.first_tensor]),
        file_(step.file),
        sink_(sink) {}

  void append(size_t tensor, const void* data, uint64_t bytes) {
    sink_(file_, offsets_[tensor] + written_[tensor], {static_cast<const char*>(data), bytes});
    written_[tensor] += bytes;
  }

  void append(const host::OwnedWeights& weights) {
    size_t tensor = 0;
    append(tensor++, weights.buffer().data(), weights.buffer().bytes());
    for (const host::Plane& plane : weights.planes())
      append(tensor++, plane.tensor.buffer().data(), plane.tensor.buffer().bytes());
  }

 private:
  const uint64_t* offsets_;
  size_t file_;
  const Sink& sink_;
  std::map<size_t, uint64_t> written_;
};

Conversion::Conversion(const Registry& registry, const Model& model, const Recipe& recipe,
                       ConversionSettings settings)
    : registry_(registry), model_(model), recipe_(recipe), roles_(model), settings_(std::move(settings)) {
  for (const std::string& target : recipe.targets()) {
    if (to_gguf() && target != kKeep && dense_target(target) == 0 && !fits_gguf(format(target)))
      throw Error(QC_UNSUPPORTED_FORMAT,
                  "GGUF has no type for the format " + target + "; name the output *.safetensors");
  }
  std::map<uint16_t, size_t> shards;
  for (const Entry& source : model.entries()) {
    if (roles_.is_copy(source)) continue;
    const size_t file = settings_.sharded ? shards.emplace(source.file, shards.size()).first->second : 0;
    steps_.push_back({.source = &source, .choice = {kKeep}, .file = file});
  }
  files_.resize(std::max<size_t>(shards.size(), 1));
}

const host::FormatInfo& Conversion::format(const std::string& name) const {
  const auto found = formats_.find(name);
  return found != formats_.end() ? found->second : formats_[name] = host::format_info(registry_, name);
}

Config Conversion::config() const {
  Config config = model_.config();
  if (roles_.head_is_copy()) config.model["tie_word_embeddings"] = true;
  return config;
}

void Conversion::plan(const std::function<void(const Step&)>& begin) {
  std::ranges::fill(files_, OutputFile{});
  std::vector<std::vector<Entry>> results(files_.size());
  for (Step& step : steps_) {
    begin(step);
    results[step.file].push_back(model_.blaming(*step.source, [&] { return plan_step(step); }));
  }
  // A folder has its settings in files of their own.
  const TextMetadata carried =
      to_gguf() ? TextMetadata()
                : carried_metadata(model_.checkpoint(), settings_.sharded ? Config() : config());
  for (size_t i = 0; i < files_.size(); ++i) {
    OutputFile& file = files_[i];
    file.layout = to_gguf()
                      ? lay_out_gguf(model_.checkpoint().metadata(), file.tensors, settings_.gguf_file_type)
                      : lay_out_safetensors(packed_file_metadata(carried, results[i]), file.tensors);
  }
}

Candidate Conversion::candidate_of(const Entry& source) const {
  return {roles_.names_of(source), source.weight_shape(), roles_.of(source), {}, !to_gguf()};
}

Entry Conversion::packed_as(const Entry& source, const std::string& name) const {
  Entry result = source;
  result.format = name;
  result.permuted = false;
  if (result.packed()) result.planes = new_planes(registry_, format(name), source.weight_shape(), !to_gguf());
  return result;
}

std::map<std::string, uint64_t> Conversion::alternatives(const Step& step) const {
  Candidate candidate = candidate_of(*step.source);
  if (!recipe_.leaves_open(candidate)) return {};
  candidate.magnitudes =
      model_.blaming(*step.source, [&] { return measure_magnitudes(registry_, model_, *step.source); });
  std::map<std::string, uint64_t> sizes;
  for (const std::string& name : registry_.list(QC_FORMAT)) {
    const host::FormatInfo& info = format(name);
    const bool serves = info.has("quantize") && info.has("qgemm") && info.has("quantized_embedding");
    const bool is_plain_gguf = fits_gguf(info) && !matches_any(model_data("mixes").at("uncommon"), name);
    if (!serves || (to_gguf() && !is_plain_gguf) || !recipe_.can_hold(info, candidate)) continue;
    // A tensor that has the format already is copied.
    sizes[name] =
        name == step.source->format ? step.bytes : bytes_of(tensors_for(packed_as(*step.source, name), step));
  }
  return sizes;
}

void Conversion::take_rounded(const std::map<const Entry*, std::string>& files) {
  for (Step& step : steps_) {
    if (const auto found = files.find(step.source); found != files.end()) step.rounded = found->second;
  }
}

Choice Conversion::choose(const Entry& source) const {
  const auto changes = [&](const Choice& choice) {
    return choice.target != kKeep && choice.target != source.format &&
           !(source.is_float() && dense_target(choice.target) == source.dtype());
  };
  Candidate candidate = candidate_of(source);
  Choice choice = recipe_.choose(candidate);
  if (changes(choice)) {
    candidate.magnitudes = measure_magnitudes(registry_, model_, source);
    choice = recipe_.choose(candidate);
  } else {
    refuse_nan(registry_, model_, source);
  }
  if (!changes(choice)) choice.target = kKeep;
  return choice;
}

// Returns the entry as the output will have it.
Entry Conversion::plan_step(Step& step) {
  const Entry& source = *step.source;
  step.choice = choose(source);
  Entry result = step.copied() ? source : packed_as(source, step.encoded() ? step.choice.target : "");
  step.important =
      step.encoded() && settings_.importance != nullptr && !settings_.importance->of(source).empty();
  const std::vector<checkpoint::Tensor> own = tensors_for(result, step);
  step.bytes = bytes_of(own);
  std::vector<checkpoint::Tensor>& tensors = files_[step.file].tensors;
  step.first_tensor = tensors.size();
  tensors.insert(tensors.end(), own.begin(), own.end());
  step.type = result.packed() ? result.format : std::string(tensors.back().type->name);
  return result;
}

std::vector<checkpoint::Tensor> Conversion::tensors_for(const Entry& result, const Step& step) const {
  if (result.packed() && !to_gguf()) return packed_file_tensors(format(result.format), result);
  const checkpoint::TensorType* type = nullptr;
  if (result.packed()) {
    type = checkpoint::gguf_type(format(result.format).gguf_type);
  } else if (!step.copied()) {
    type = plain_type(dense_target(step.choice.target), to_gguf());
  } else {
    type = to_gguf() ? result.stored->type : checkpoint::safetensors_type(result.origin);
    if (type == nullptr) throw Error(QC_UNSUPPORTED_FORMAT, "no plugin provides GGUF type " + result.origin);
  }
  std::vector<checkpoint::Tensor> tensors{{result.name, type, result.shape, {}}};
  if (result.packed() && !result.planes.empty())
    tensors.push_back(
        {gguf_scale_name(result.name), plain_type(QC_F32, true), {result.weight_shape().experts}, {}});
  return tensors;
}

SquaredError Conversion::run(const Step& step, const Sink& sink) const {
  Output output(*this, step, sink);
  const SquaredError error = model_.blaming(*step.source, [&] {
    if (!step.copied()) return step.encoded() ? encode(step, output) : round(step, output);
    copy(*step.source, output);
    return SquaredError{};
  });
  model_.release_pages(*step.source, step.source->elements());
  return error;
}

void Conversion::copy(const Entry& source, Output& output) const {
  if (source.stored != nullptr) {
    return model_.read_in_parts(
        source, [&](std::span<const uint8_t> part) { output.append(0, part.data(), part.size()); });
  }
  const Packed packed = read_packed(registry_, source);
  output.append(packed.weights);
  if (source.permuted)
    output.append(1 + source.planes.size(), packed.perm.data(), packed.perm.size() * sizeof(int32_t));
}

SquaredError Conversion::round(const Step& step, Output& output) const {
  const qc_dtype dtype = dense_target(step.choice.target);
  DenseMatrices matrices(registry_, *step.source);
  SquaredError error;
  for (int64_t expert = 0; expert < step.source->weight_shape().experts; ++expert) {
    Tensor dense = matrices.expert(expert);
    host::OwnedTensor turned_back;
    if (step.source->transposed) dense = (turned_back = transpose(registry_, dense)).view();
    for (int64_t row = 0; row < dense.shape[0]; ++row) {
      const std::vector<float> values = row_values(dense, row);
      const host::Bytes bytes = host::encode(values, dtype);
      error.add(values, host::decode(bytes, dtype));
      if (!std::isfinite(error.error))
        throw Error(QC_INVALID_ARGUMENT,
                    "row " + std::to_string(row) + " is not finite in " + step.choice.target);
      output.append(0, bytes.data(), bytes.size());
    }
  }
  return error;
}

SquaredError Conversion::encode(const Step& step, Output& output) const {
  const host::FormatInfo& target = format(step.choice.target);
  const host::WeightShape shape = step.source->weight_shape();
  const std::vector<PlaneShape> planes = new_planes(registry_, target, {shape.rows, shape.cols}, !to_gguf());
  const std::vector<float> importance =
      step.important ? settings_.importance->of(*step.source) : std::vector<float>{};
  const size_t each = importance.size() / shape.experts;
  const Device device = settings_.encoding_device(target.name);
  const auto encoded = [&](const Tensor& dense, int64_t expert) {
    const std::vector<float> columns =
        settings_.guesses_importance
            ? guess_importance(dense)
            : std::vector(importance.data() + expert * each, importance.data() + (expert + 1) * each);
    return encode_matrix(registry_, target.name, planes, dense, columns, settings_.search, device);
  };
  std::optional<checkpoint::MappedFile> file;
  checkpoint::Bytes rounded = step.rounded.empty() ? checkpoint::Bytes() : file.emplace(step.rounded).bytes();
  if (file && rounded.size() != step.bytes) throw checkpoint::Error(step.rounded, "it is damaged; remove it");
  DenseMatrices matrices(registry_, *step.source);
  SquaredError error;
  for (int64_t expert = 0; expert < shape.experts; ++expert) {
    const Tensor& dense = matrices.expert(expert);
    const host::OwnedWeights weights =
        file ? take_matrix(registry_, target.name, shape, planes, rounded) : encoded(dense, expert);
    error.add(registry_, target, dense, weights);
    output.append(weights);
    if (shape.experts > 1) model_.release_pages(*step.source, shape.rows * shape.cols);
  }
  return error;
}

}  // namespace qc::model
