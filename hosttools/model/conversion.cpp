#include "model/conversion.hpp"

#include <malloc.h>

#include <cmath>

#include "model/packed_file.hpp"

namespace qc::model {
namespace {

constexpr uint64_t kCopyBytes = uint64_t{16} << 20;

bool is_matrix(const Entry& entry) {
  return (entry.packed() || entry.is_float()) && (entry.shape.size() == 2 || entry.shape.size() == 3) &&
         entry.elements() > 0;
}

Role role_of(const Model& model, const Entry& entry) {
  if (entry.shape.size() == 3) return Role::stack;
  const bool is_table = entry.name == "token_embd.weight" || entry.name.ends_with("embed_tokens.weight") ||
                        entry.name.ends_with("wte.weight");
  const auto is_head = [](const Entry& other) {
    return other.name == "output.weight" || other.name.ends_with("lm_head.weight");
  };
  return is_table && std::ranges::none_of(model.entries(), is_head) ? Role::tied_table : Role::matrix;
}

const checkpoint::TensorType* plain_type(qc_dtype dtype, bool gguf) {
  const checkpoint::TensorType* type = safetensors_type_of(dtype);
  return gguf ? checkpoint::gguf_type(type->name) : type;
}

host::OwnedWeights encode_matrix(const Registry& registry, const std::string& format,
                                 const std::vector<PlaneShape>& shapes, const Tensor& dense,
                                 std::span<const float> importance, bool search, Device device) {
  host::OwnedWeights weights(registry, format, {dense.shape[0], dense.shape[1]}, device);
  std::vector<host::Plane> planes;
  for (const PlaneShape& shape : shapes) {
    host::Plane& plane = planes.emplace_back(new_plane(registry, shape));
    plane.tensor = plane.tensor.to(registry, device);
  }
  weights.set_planes(planes);
  const bool on_cpu = device.type == QC_CPU;
  const host::OwnedTensor uploaded = on_cpu ? host::OwnedTensor() : host::upload(registry, dense, device);
  std::vector<Arg> args{
      {"dense", on_cpu ? dense : uploaded.view()}, {"w", weights.view()}, {"search", search}};
  const auto columns = host::make_tensor(registry, importance, QC_F32, {std::ssize(importance)}, device);
  if (!importance.empty()) args.emplace_back("importance", columns.view());
  try {
    registry.call("quantize", args);
  } catch (const Error& error) {
    // A GPU cannot say where a weight is not finite.
    if (!on_cpu && error.status() == QC_INVALID_ARGUMENT)
      encode_matrix(registry, format, shapes, dense, importance, search, cpu);
    throw;
  }
  return on_cpu ? weights : weights.to(registry, cpu);
}

}  // namespace

// Fills a step's tensors, each from its start.
class Conversion::Output {
 public:
  Output(const Conversion& conversion, const Step& step, const Sink& sink)
      : offsets_(&conversion.layout_.offsets[step.first_tensor]), sink_(sink) {}

  void append(size_t tensor, const void* data, uint64_t bytes) {
    sink_(offsets_[tensor] + written_[tensor], {static_cast<const char*>(data), bytes});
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
  const Sink& sink_;
  std::map<size_t, uint64_t> written_;
};

Conversion::Conversion(const Registry& registry, const Model& model, const Recipe& recipe,
                       ConversionSettings settings)
    : registry_(registry), model_(model), settings_(std::move(settings)) {
  for (const std::string& target : recipe.targets()) {
    if (to_gguf() && target != kKeep && dense_target(target) == 0 && !fits_gguf(recipe.format(target)))
      throw Error(QC_UNSUPPORTED_FORMAT,
                  "GGUF has no type for the format " + target + "; name the output *.safetensors");
  }
  std::vector<Entry> results;
  for (const Entry& source : model.entries())
    results.push_back(model.blaming(source, [&] { return add_step(source, recipe); }));
  layout_ = to_gguf() ? lay_out_gguf(model.checkpoint().metadata(), tensors_)
                      : lay_out_safetensors(packed_file_metadata(model.checkpoint(), model.config(), results),
                                            tensors_);
}

// Returns the entry as the output will have it.
Entry Conversion::add_step(const Entry& source, const Recipe& recipe) {
  Step step{&source, {kKeep}};
  if (is_matrix(source))
    step.choice = recipe.choose(source.name, source.weight_shape(), role_of(model_, source));
  std::string& target = step.choice.target;
  if (target == source.format || (source.is_float() && dense_target(target) == source.dtype()))
    target = kKeep;

  Entry result = source;
  if (!step.copied()) {
    result.format = dense_target(target) != 0 ? "" : target;
    result.permuted = false;
    if (result.packed()) {
      result.planes = new_planes(recipe.format(target), source.weight_shape());
      step.important = settings_.importance != nullptr && !settings_.importance->of(source).empty();
    }
  }
  step.first_tensor = tensors_.size();
  for (checkpoint::Tensor& tensor : tensors_for(result, step)) {
    const auto bytes = stored_bytes(*tensor.type, tensor.shape);
    if (!bytes) throw Error(QC_INVALID_SHAPE, "it is too large");
    step.bytes += *bytes;
    tensors_.push_back(std::move(tensor));
  }
  step.type = result.packed() ? result.format : std::string(tensors_.back().type->name);
  steps_.push_back(std::move(step));
  return result;
}

// A tensor scale is optional, but small weights need it.
std::vector<PlaneShape> Conversion::new_planes(const host::FormatInfo& format,
                                               host::WeightShape shape) const {
  const Weights weights =
      registry_.weights(format.name.c_str(), shape.rows, shape.cols, cpu, Layout::canonical, shape.experts);
  std::vector<PlaneShape> planes;
  for (const host::PlaneInfo& plane : format.planes) {
    if (to_gguf() || (plane.optional && plane.name != "tensor_scale")) continue;
    const Tensor like = registry_.plane_shape(weights, plane.name.c_str());
    planes.push_back({plane.name, like.dtype, {like.shape, like.shape + like.rank}});
  }
  return planes;
}

std::vector<checkpoint::Tensor> Conversion::tensors_for(const Entry& result, const Step& step) const {
  if (result.packed() && !to_gguf()) return packed_file_tensors(registry_, result);
  const checkpoint::TensorType* type = nullptr;
  if (result.packed()) {
    type = checkpoint::gguf_type(host::format_info(registry_, result.format).gguf_type);
  } else if (!step.copied()) {
    type = plain_type(dense_target(step.choice.target), to_gguf());
  } else {
    type = to_gguf() ? result.stored->type : checkpoint::safetensors_type(result.origin);
    if (type == nullptr) throw Error(QC_UNSUPPORTED_FORMAT, "no plugin provides GGUF type " + result.origin);
  }
  return {{result.name, type, result.shape, {}}};
}

SquaredError Conversion::run(const Step& step, const Sink& sink) const {
  Output output(*this, step, sink);
  const SquaredError error = model_.blaming(*step.source, [&] {
    if (!step.copied()) return step.encoded() ? encode(step, output) : round(step, output);
    copy(*step.source, output);
    return SquaredError{};
  });
  model_.release_pages();
  malloc_trim(0);  // Freed tensors would otherwise pile up in the heap's gaps.
  return error;
}

void Conversion::copy(const Entry& source, Output& output) const {
  if (source.stored == nullptr) {
    const Packed packed = source.read();
    output.append(packed.weights);
    if (source.permuted)
      output.append(1 + source.planes.size(), packed.perm.data(), packed.perm.size() * sizeof(int32_t));
    return;
  }
  const checkpoint::Tensor& tensor = *source.stored;
  const uint64_t step = kCopyBytes / tensor.type->block_bytes * tensor.type->block_bytes;
  host::Bytes chunk;
  for (uint64_t done = 0; done < tensor.data.size(); done += step) {
    chunk.resize(std::min(step, tensor.data.size() - done));
    copy_stored(tensor, chunk.data(), chunk.size(), done);
    output.append(0, chunk.data(), chunk.size());
  }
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
  const std::string& format = step.choice.target;
  const host::WeightShape shape = step.source->weight_shape();
  const std::vector<PlaneShape> planes =
      new_planes(host::format_info(registry_, format), {shape.rows, shape.cols});
  const std::vector<float> importance =
      step.important ? settings_.importance->of(*step.source) : std::vector<float>{};
  const size_t each = importance.size() / shape.experts;
  const Device device = settings_.encoding_device(format);
  DenseMatrices matrices(registry_, *step.source);
  SquaredError error;
  for (int64_t expert = 0; expert < shape.experts; ++expert) {
    const Tensor& dense = matrices.expert(expert);
    const std::vector<float> columns =
        settings_.guesses_importance
            ? guess_importance(dense)
            : std::vector(importance.data() + expert * each, importance.data() + (expert + 1) * each);
    const host::OwnedWeights weights =
        encode_matrix(registry_, format, planes, dense, columns, settings_.search, device);
    error.add(registry_, dense, weights);
    output.append(weights);
    if (shape.experts > 1) model_.release_pages();
  }
  return error;
}

}  // namespace qc::model
